// Blocks in a read on its main thread, while a spinning goroutine draws the runtime's SIGURG.
package main

import (
	"os"
	"runtime"
	"syscall"
)

func init() { runtime.LockOSThread() }

//go:noinline
func inner() int {
	var line [1]byte
	count, _ := syscall.Read(0, line[:]) // blocked
	return count
}

//go:noinline
func outer() int { return inner() + 1 } // outer

//go:noinline
func collected() { os.Stdout.WriteString("collected\n") }

func spin() {
	for {
	}
}

func main() {
	os.Stdout.WriteString("ready\n")
	outer()
	go spin()
	for i := 0; i < 20; i++ {
		runtime.GC()
	}
	collected()
}
