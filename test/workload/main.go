// Workload is the scriptable program in the lab's only image.
//
// Each argument is a command, run in order. After them it runs the commands
// that arrive, one a line, on /ctl/socket, and answers each with
// "ok NANOSECONDS" or an error. With no such folder it waits, as a pause
// container does. Sizes are in bytes.
//
//	grow SIZE [RATE]     touch SIZE more bytes, at RATE a second or at full speed
//	grow-huge SIZE       the same at full speed, in transparent huge pages
//	free                 give back all that grow took
//	cache FILE SIZE      read SIZE bytes of a sparse file into the page cache
//	write FILE SIZE      write a file
//	remove FILE          delete a file
//	sleep NANOSECONDS    do nothing
//	exit                 end the process
//	start COMMAND        run a command in the background
//	repeat CMD ; CMD...  run commands in the background, again and again
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func main() {
	for _, line := range os.Args[1:] {
		mustRun(line)
	}
	if listener, err := net.Listen("unix", "/ctl/socket"); err == nil {
		go serve(listener)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	<-stop
}

func serve(listener net.Listener) {
	conn, err := listener.Accept()
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		began := time.Now()
		err := run(lines.Text())
		answer := fmt.Sprint("ok ", int64(time.Since(began)))
		if err != nil {
			answer = err.Error()
		}
		if _, err := fmt.Fprintln(conn, answer); err != nil {
			log.Fatal(err)
		}
	}
}

func mustRun(line string) {
	if err := run(line); err != nil {
		log.Fatalf("%s: %v", line, err)
	}
}

func run(line string) error {
	verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	first, second, _ := strings.Cut(rest, " ")
	switch verb {
	case "grow":
		return grow(number(first), number(second), syscall.MADV_NOHUGEPAGE)
	case "grow-huge":
		return grow(number(first), 0, syscall.MADV_HUGEPAGE)
	case "free":
		return free()
	case "cache":
		return cache(first, number(second))
	case "write":
		return write(first, number(second))
	case "remove":
		return os.Remove(first)
	case "sleep":
		time.Sleep(time.Duration(number(first)))
	case "exit":
		os.Exit(0)
	case "start":
		go mustRun(rest)
	case "repeat":
		go func() {
			for {
				for step := range strings.SplitSeq(rest, ";") {
					mustRun(step)
				}
			}
		}()
	default:
		return fmt.Errorf("unknown command %q", verb)
	}
	return nil
}

func number(text string) int64 {
	if text == "" {
		return 0
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return n
}
