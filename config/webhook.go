package config

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"
)

// Webhook is where to post each event. The URL is empty if nowhere.
type Webhook struct {
	URL     string
	Headers map[string]string
	// Timeout bounds one attempt, and Retries the attempts after the first.
	Timeout time.Duration
	Retries int
}

// The URL and the headers may hold secrets, so no message quotes them.
func webhook(w *Webhook) decoder {
	return func(node *yaml.Node) error {
		err := mapping(fields{
			"url": func(node *yaml.Node) error {
				w.URL = strings.TrimSpace(node.Value)
				if u, err := url.Parse(w.URL); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
					return errors.New("is not an http:// or https:// URL")
				}
				return nil
			},
			"headers": table(&w.Headers),
			"timeout": durationWithin(&w.Timeout, 10*time.Millisecond, time.Minute),
			"retries": scalar(&w.Retries, func(text string) (int, error) {
				n, err := strconv.Atoi(text)
				if err != nil || n < 0 || n > 10 {
					return 0, errors.New("is not a whole number from 0 to 10")
				}
				return n, nil
			}),
		})(node)
		if err != nil {
			return err
		}
		for name, value := range w.Headers {
			w.Headers[name] = strings.TrimSpace(value)
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(w.Headers[name]) {
				return fmt.Errorf("the header %s has a character that HTTP does not allow", quoteIfOdd(name))
			}
		}
		if w.URL == "" && len(node.Content) > 0 {
			return errors.New(`needs "url"`)
		}
		return nil
	}
}
