package main

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	// The heap is mapped by hand, so that Go's collector has no say in it.
	heap     [][]byte
	heapLock sync.Mutex
	touched  atomic.Int64
	buffer   = make([]byte, 128<<10)
)

func grow(size, rate int64, advice int) error {
	block, err := syscall.Mmap(-1, 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	if err != nil {
		return err
	}
	// A kernel without huge pages refuses both kinds of advice.
	_ = syscall.Madvise(block, advice)
	heapLock.Lock()
	heap = append(heap, block)
	heapLock.Unlock()

	began, page := time.Now(), os.Getpagesize()
	for at := 0; at < len(block); at += page {
		block[at] = 1
		if at%len(buffer) != 0 {
			continue
		}
		if touched.Store(int64(at)); rate > 0 {
			time.Sleep(time.Duration(float64(at)/float64(rate)*float64(time.Second)) - time.Since(began))
		}
	}
	return nil
}

func free() (err error) {
	heapLock.Lock()
	defer heapLock.Unlock()
	for _, block := range heap {
		err = errors.Join(err, syscall.Munmap(block))
	}
	heap = nil
	return err
}

// cache reads holes, which fills the page cache without waiting for a disk.
func cache(path string, size int64) (err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for err = file.Truncate(size); err == nil; {
		_, err = file.Read(buffer)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func write(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	for ; size > 0 && err == nil; size -= int64(len(buffer)) {
		_, err = file.Write(buffer)
	}
	return errors.Join(err, file.Close())
}
