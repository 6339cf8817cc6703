package report

import (
	"errors"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

const logFileSize = 8 << 20

// logFile keeps one older file beside the present one, so that it cannot fill a small disk.
type logFile struct {
	path  string
	limit int64
	file  *os.File
}

func openLogFile(path string, limit int64) (*logFile, error) {
	l := &logFile{path: path, limit: limit}
	return l, l.open()
}

func (l *logFile) open() error {
	// Non-blocking, so that a FIFO with no reader is an error and not a hang.
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	l.close()
	l.file = file
	// A pre-installed plugin's standard error is /dev/null.
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}

func (l *logFile) Write(line []byte) (int, error) {
	var err error
	// Lstat, so that a link such as /dev/stdout is never renamed.
	switch info, statErr := os.Lstat(l.path); {
	case statErr != nil: // someone moved it away
		err = l.open()
	case info.Mode().IsRegular() && info.Size()+int64(len(line)) > l.limit:
		err = errors.Join(os.Rename(l.path, l.path+".1"), l.open())
	}
	n, writeErr := l.file.Write(line)
	return n, errors.Join(err, writeErr)
}

func (l *logFile) close() {
	if l.file != nil {
		_ = l.file.Close()
	}
}
