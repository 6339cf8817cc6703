package report

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/highwater-nri/highwater/config"
)

func TestWebhookRetriesOnlyWhatMayPass(t *testing.T) {
	answers := map[string][]int{"flaky": {503, 200}, "refused": {400}, "moved": {302}, "down": {500, 429}, "hung": {0, 0}, "last": {204}}
	var lock sync.Mutex
	posts := make(chan string, 16)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var event struct{ Pod, Event, Time string }
		if err := json.NewDecoder(r.Body).Decode(&event); err != nil || event.Event != "cleared" || event.Time == "" || r.Header.Get("Authorization") != "token" {
			t.Errorf("got %+v (%v) with %v", event, err, r.Header)
		}
		lock.Lock()
		code := answers[event.Pod][0]
		answers[event.Pod] = answers[event.Pod][1:]
		lock.Unlock()
		posts <- event.Pod
		if code == 0 {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(code)
	}))
	defer server.Close()
	log, entries := test.NewNullLogger()
	webhook := OpenWebhook(config.Webhook{
		URL: server.URL + "/s3cret", Headers: map[string]string{"Authorization": "token"}, Timeout: time.Second, Retries: 1,
	}, log)
	for _, pod := range []string{"hung", "flaky", "refused", "moved", "down", "last"} {
		webhook.Publish(&Event{Type: Cleared, Time: time.Now(), Pod: pod})
	}
	var got []string
	for len(got) == 0 || got[len(got)-1] != "last" {
		got = append(got, <-posts)
	}
	webhook.Close()
	if want := "hung hung flaky flaky refused moved down down last"; strings.Join(got, " ") != want {
		t.Errorf("got %v", got)
	}
	var lines strings.Builder
	for _, entry := range entries.AllEntries() {
		fmt.Fprintln(&lines, entry.Message, entry.Data)
	}
	logged := lines.String()
	if strings.Contains(logged, "s3cret") || !strings.Contains(logged, "deadline") || !strings.Contains(logged, "lost:3") {
		t.Errorf("the log has:\n%s", logged)
	}
}
