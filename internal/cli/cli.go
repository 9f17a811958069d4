// Package cli is what the buzz command does.
package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/buzz/buzz/proto"
)

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// exitGrace is how long a command that must stop waits for its last output or answers.
const exitGrace = 2 * time.Second

// Stdio are a command's standard streams.
type Stdio struct {
	In       io.Reader
	Out, Err io.Writer
}

type commands struct {
	Config string `help:"A TOML file whose keys are flags' names. Flags and BUZZ_ variables override it." placeholder:"FILE"`

	Demo     demoCmd    `cmd:"" help:"Run a throwaway node on loopback, with a live page."`
	Serve    serveCmd   `cmd:"" help:"Run a node."`
	Settings configCmd  `cmd:"" name:"config" help:"Check or print the settings of buzz serve."`
	Sub      subCmd     `cmd:"" help:"Print the events of topics, and of a user."`
	Pub      pubCmd     `cmd:"" help:"Publish DATA, or each line of standard input."`
	Import   importCmd  `cmd:"" help:"Import follows from a CSV file."`
	Token    tokenCmd   `cmd:"" help:"Print a token for a user."`
	Keys     keysCmd    `cmd:"" help:"Print the API key and the token secret, as generated or as derived from the cluster secret."`
	Status   statusCmd  `cmd:"" help:"Say whether a node is ready, and list its cluster."`
	Bench    benchCmd   `cmd:"" help:"Load a deployment of your own, count every delivery and print their latencies."`
	Backup   backupCmd  `cmd:"" help:"Copy a running node's embedded store to a file."`
	Restore  restoreCmd `cmd:"" help:"Make an embedded store from a backup."`
	Version  versionCmd `cmd:"" help:"Print the version."`
}

// Run runs the command that args name until it is done or ctx ends, and returns
// its exit code. Asked for help, it prints that and exits the process.
func Run(ctx context.Context, args []string, stdio Stdio) int {
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = append(slices.Clone(args[1:]), "--help")
	case args[0] == "--version":
		args = []string{"version"}
	}
	command, err := newParser(ctx, new(commands), stdio).Parse(args)
	if err != nil {
		fmt.Fprintf(stdio.Err, "buzz: %v\n", err)
		return exitUsage
	}
	if err := command.Run(); err != nil {
		fmt.Fprintf(stdio.Err, "buzz: %v\n", err)
		return exitFailure
	}
	return 0
}

func newParser(ctx context.Context, into *commands, stdio Stdio) *kong.Kong {
	dropEmptyVariables()
	return kong.Must(into,
		kong.Name("buzz"),
		kong.Description("A self-hosted edge push service over QUIC."),
		kong.DefaultEnvars("BUZZ"),
		kong.Writers(stdio.Out, stdio.Err),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(stdio),
		kong.KindMapper(reflect.String, kong.MapperFunc(exactString)),
		kong.TypeMapper(reflect.TypeFor[[]string](), kong.MapperFunc(stringList)),
	)
}

// dropEmptyVariables makes BUZZ_DATA=$UNSET mean the default. kong would take
// it for a value, and a node with no directory keeps nothing.
func dropEmptyVariables() {
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); value == "" && strings.HasPrefix(name, "BUZZ_") {
			_ = os.Unsetenv(name)
		}
	}
}

// exactString keeps an argument's bytes, where kong would replace those that are not UTF-8.
func exactString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(token.String())
	}
	return err
}

// stringList adds a config file's array as it is, or else what commas divide.
// kong would keep the space in "a, b", and the pattern " b" matches nothing.
func stringList(ctx *kong.DecodeContext, target reflect.Value) error {
	if ctx.Value.Flag == nil { // arguments are never divided
		for _, argument := range ctx.Scan.PopWhile(kong.Token.IsValue) {
			target.Set(reflect.Append(target, reflect.ValueOf(argument.String())))
		}
		return nil
	}
	token, err := ctx.Scan.PopValue("list")
	if err != nil {
		return err
	}
	items, isArray := token.Value.([]any)
	if !isArray {
		for _, item := range kong.SplitEscaped(token.String(), ',') {
			if item = strings.TrimSpace(item); item != "" {
				items = append(items, item)
			}
		}
	}
	for _, item := range items {
		if _, ok := item.(string); !ok {
			return fmt.Errorf("%v needs quotes", item)
		}
		target.Set(reflect.Append(target, reflect.ValueOf(item)))
	}
	return nil
}

// version is set by the linker in a release. Otherwise Go's own record is used.
var version string

type versionCmd struct{}

func (versionCmd) Run(stdio Stdio) error {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	_, err := fmt.Fprintf(stdio.Out, "buzz %s, protocol %d, %s %s/%s\n", cmp.Or(version, module, "(devel)"), proto.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}
