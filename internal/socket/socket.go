// Package socket makes a node's reads and writes cheaper on Linux.
//
// Go's sockets never block in the kernel, but the net package tells the runtime
// that each call might. That wakes the runtime's monitor thread, which then
// interrupts the core every 20 µs, and hands the work to another thread when a
// send takes longer. These sockets make the same calls without telling it, and
// still wait through its poller.
package socket
