package report

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLogFileKeepsOneOlderFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	l, err := openLogFile(path, 4)
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	write := func(lines ...string) {
		for _, line := range lines {
			if _, err := l.Write([]byte(line)); err != nil {
				t.Fatal(err)
			}
		}
	}
	expect := func(path, want string) {
		t.Helper()
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s has %q (%v), want %q", path, got, err, want)
		}
	}
	write("a\n", "b\n", "c\n", "d\n", "e\n")
	expect(path, "e\n")
	expect(path+".1", "c\nd\n")
	if err := os.Remove(path); err != nil { // as logrotate might
		t.Fatal(err)
	}
	write("f\n")
	expect(path, "f\n")
}

func TestLogFileRefusesAFifoWithNoReader(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	if err := unix.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := openLogFile(path, 4); err == nil {
		t.Error("no error")
	}
}
