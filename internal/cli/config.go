package cli

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
)

// byteOrderMark starts many files that were saved on Windows.
var byteOrderMark = []byte("\ufeff")

// BeforeResolve is kong's hook for adding the config file to the sources of flags.
func (*commands) BeforeResolve(ctx *kong.Context) error {
	flags := map[string]*kong.Flag{}
	for _, command := range ctx.Model.Children {
		for _, flag := range command.Flags {
			flags[flag.Name] = flag
		}
	}
	i := slices.IndexFunc(ctx.Model.Flags, func(f *kong.Flag) bool { return f.Name == "config" })
	path, _ := ctx.FlagValue(ctx.Model.Flags[i]).(string)
	if path == "" {
		return nil
	}
	values, err := readConfig(path, flags)
	if err != nil {
		return fmt.Errorf("--config %s: %w", path, err)
	}
	ctx.AddResolver(kong.ResolverFunc(func(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
		// kong would let the file override the variable.
		if slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" }) {
			return nil, nil
		}
		return values[flag.Name], nil
	}))
	return nil
}

// readConfig returns the file's values by flag. One file serves every command.
func readConfig(path string, flags map[string]*kong.Flag) (map[string]any, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file map[string]any
	if err := toml.Unmarshal(bytes.TrimPrefix(text, byteOrderMark), &file); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		return nil, err
	}
	values := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(file)) {
		name := strings.ReplaceAll(key, "_", "-")
		flag := flags[name]
		if flag == nil {
			return nil, fmt.Errorf("unknown key %q", key)
		}
		if values[name] != nil {
			return nil, fmt.Errorf("key %q appears twice", name)
		}
		switch value := file[key].(type) {
		case map[string]any:
			return nil, fmt.Errorf("key %q takes a value, not a table", key)
		case []any:
			if !flag.IsSlice() {
				return nil, fmt.Errorf("key %q takes one value, not an array", key)
			}
			values[name] = value
		default:
			// As text, a duration with no unit is an error, and not nanoseconds.
			values[name] = fmt.Sprint(value)
		}
	}
	return values, nil
}
