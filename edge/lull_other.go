//go:build !unix

package edge

import "time"

// awaitLull can only make one likely here, since the runtime does not poll pipes.
func awaitLull() { time.Sleep(time.Millisecond) }
