// Profile is a Go service with a leak, which writes a heap profile when it gets SIGUSR1.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

func profileOnSignal(dir string) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for range signals {
			runtime.GC() // a profile shows the heap as of the last collection
			file, err := os.Create(fmt.Sprintf("%s/heap-%d.pprof", dir, time.Now().Unix()))
			if err == nil {
				err = errors.Join(pprof.WriteHeapProfile(file), file.Close())
			}
			if err != nil {
				log.Print("heap profile: ", err)
			}
		}
	}()
}

var sessions [][]byte

func rememberSession() { sessions = append(sessions, bytes.Repeat([]byte{1}, 1<<20)) }

func main() {
	profileOnSignal("/dumps")
	for range time.Tick(20 * time.Millisecond) {
		rememberSession()
	}
}
