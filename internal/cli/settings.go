package cli

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"

	"github.com/buzz/buzz/internal/node"
)

// configCmd takes the flags of serve, so that one word in a command line turns into the other.
type configCmd struct {
	Settings serveSettings `embed:""`

	Check checkCmd `cmd:"" help:"Say what would stop buzz serve from starting with these settings."`
	Show  showCmd  `cmd:"" help:"Print the settings that buzz serve would use, and where each comes from."`
}

type checkCmd struct{}

func (checkCmd) Run(c *configCmd, parsed *kong.Context, stdio Stdio) error {
	warnOfStrayVariables(parsed, stdio)
	if err := c.Settings.Check(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(stdio.Out, "The settings are valid.")
	return err
}

// warnOfStrayVariables only warns, since Kubernetes sets BUZZ_PORT and more for a service named buzz.
func warnOfStrayVariables(parsed *kong.Context, stdio Stdio) {
	flags := flagsByName(parsed.Model.Node)
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, _, _ := strings.Cut(variable, "=")
		rest, ours := strings.CutPrefix(name, "BUZZ_")
		flag := flags[strings.ToLower(strings.ReplaceAll(rest, "_", "-"))]
		if ours && name != "BUZZ_CONFIG" && (flag == nil || !slices.Contains(flag.Envs, name)) {
			fmt.Fprintf(stdio.Err, "buzz: the variable %s is not a setting, and is ignored\n", printable(name))
		}
	}
}

type showCmd struct{}

func (showCmd) Run(c *configCmd, parsed *kong.Context, stdio Stdio) error {
	warnOfStrayVariables(parsed, stdio)
	if err := c.Settings.FillDefaults(); err != nil {
		return err
	}
	table := tabwriter.NewWriter(stdio.Out, 0, 0, 2, ' ', 0)
	var group *kong.Group
	for _, flag := range groupedFlags(parsed.Selected().Parent) {
		if flag.Group != nil && (group == nil || group.Key != flag.Group.Key) {
			group = flag.Group
			fmt.Fprintf(table, "\n# %s\n", group.Title)
		}
		var line strings.Builder
		if err := toml.NewEncoder(&line).Encode(map[string]any{flag.Name: shown(flag)}); err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t# %s\n", printable(strings.TrimSpace(line.String())), source(parsed, flag))
	}
	return table.Flush()
}

// groupedFlags has those with no group first.
func groupedFlags(command *kong.Node) []*kong.Flag {
	grouped := slices.DeleteFunc(slices.Clone(command.Flags), func(f *kong.Flag) bool { return f.Group == nil })
	loose := slices.DeleteFunc(slices.Clone(command.Flags), func(f *kong.Flag) bool { return f.Group != nil })
	return append(loose, grouped...)
}

const hidden = "(hidden)"

// A URL may hold a password before its host, and another in its query.
var urlUser, urlQuery = regexp.MustCompile(`(?s)^(.*?://)?.*@`), regexp.MustCompile(`(?s)\?.*`)

// shown is a flag's value as the config file would have it, but for any secret.
func shown(flag *kong.Flag) any {
	if flag.Tag.Has("secret") && !flag.Target.IsZero() {
		return hidden
	}
	switch value := flag.Target.Interface().(type) {
	case node.Size:
		return int64(value) // its text is rounded
	case fmt.Stringer:
		return value.String()
	case string:
		if flag.PlaceHolder == "URL" || strings.Contains(value, "://") {
			return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(value, "${1}"+hidden+"@"), "?"+hidden)
		}
	}
	if flag.Target.Kind() == reflect.Map {
		var pairs []string
		for key, value := range flag.Target.Seq2() {
			pairs = append(pairs, fmt.Sprintf("%v=%v", key, value))
		}
		return strings.Join(slices.Sorted(slices.Values(pairs)), ";")
	}
	return flag.Target.Interface()
}

func source(parsed *kong.Context, flag *kong.Flag) string {
	if i := slices.IndexFunc(parsed.Path, func(p *kong.Path) bool { return p.Flag == flag }); i >= 0 && parsed.Path[i].Resolved {
		return "file"
	} else if i >= 0 {
		return "flag"
	}
	if _, set := os.LookupEnv(flag.Envs[0]); set {
		return flag.Envs[0]
	}
	return "default"
}
