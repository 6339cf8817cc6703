package config

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The real-time signals as the C library, and so containerd, numbers them.
const firstRealTime, lastRealTime = 34, 64

// SignalName returns a name such as SIGUSR1 or SIGRTMIN+3.
func SignalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return strings.TrimSuffix(fmt.Sprintf("SIGRTMIN%+d", signal-firstRealTime), "+0")
}

// ParseSignal takes a signal's name, in any case and with or without SIG, or its number.
func ParseSignal(text string) (syscall.Signal, error) {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal := unix.SignalNum(name); signal != 0 {
		return signal, nil
	}
	signal := 0
	for prefix, base := range map[string]int{"SIG": 0, "SIGRTMIN": firstRealTime, "SIGRTMAX": lastRealTime} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			if offset, err := strconv.Atoi(cmp.Or(rest, "0")); err == nil {
				signal = base + offset
			}
		}
	}
	if signal < 1 || signal > lastRealTime {
		return 0, errors.New("is not a signal, such as SIGUSR1 or SIGTERM")
	}
	return syscall.Signal(signal), nil
}
