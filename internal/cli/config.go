package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// BeforeResolve is kong's hook for adding the config file to the sources of flags.
func (*commands) BeforeResolve(ctx *kong.Context) error {
	i := slices.IndexFunc(ctx.Model.Flags, func(f *kong.Flag) bool { return f.Name == "config" })
	path, _ := ctx.FlagValue(ctx.Model.Flags[i]).(string)
	if path == "" {
		return nil
	}
	values, err := readConfig(path, flagsByName(ctx.Model.Node))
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

// flagsByName has every command's flags, since one file serves them all.
func flagsByName(root *kong.Node) map[string]*kong.Flag {
	flags := map[string]*kong.Flag{}
	for _, command := range root.Children {
		for _, flag := range command.Flags {
			flags[flag.Name] = flag
		}
	}
	return flags
}

// readConfig returns the file's values by flag, or all that is wrong with them.
func readConfig(path string, flags map[string]*kong.Flag) (map[string]any, error) {
	file, err := readTOML(path)
	if err != nil {
		return nil, err
	}
	var errs []error
	values := map[string]any{}
	for _, key := range slices.Sorted(maps.Keys(file)) {
		name := strings.ReplaceAll(key, "_", "-")
		switch flag := flags[name]; {
		case flag == nil:
			errs = append(errs, fmt.Errorf("unknown key %q", key))
		case values[name] != nil:
			errs = append(errs, fmt.Errorf("key %q appears twice", name))
		default:
			if values[name], err = flagValue(flag, file[key]); err != nil {
				errs = append(errs, fmt.Errorf("key %q %w", key, err))
			}
		}
	}
	return values, errors.Join(errs...)
}

func readTOML(path string) (file map[string]any, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	// Notepad may start a file with a byte order mark, and PowerShell writes UTF-16.
	if text, _, err = transform.Bytes(textunicode.BOMOverride(encoding.Nop.NewDecoder()), text); err != nil {
		return nil, err
	}
	err = toml.Unmarshal(text, &file)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	return file, err
}

// flagValue turns a key's value into one that kong takes. It tries it too, so
// that a bad one is found even if it is overridden, or is another command's.
func flagValue(flag *kong.Flag, value any) (any, error) {
	switch value.(type) {
	case map[string]any:
		return nil, errors.New("takes a value, not a table")
	case []any:
		if !flag.IsSlice() {
			return nil, errors.New("takes one value, not an array")
		}
	default:
		// As text, a duration with no unit is an error, and not nanoseconds.
		value = fmt.Sprint(value)
	}
	if strings.ContainsFunc(fmt.Sprint(value), unicode.IsControl) {
		return nil, errors.New(`has a control character: put a path with \ in single quotes`)
	}
	trial := &kong.DecodeContext{Value: flag.Value, Scan: kong.Scan().PushTyped(value, kong.FlagValueToken)}
	if err := flag.Mapper.Decode(trial, reflect.New(flag.Target.Type()).Elem()); err != nil {
		return nil, fmt.Errorf("is wrong: %w", err)
	}
	return value, nil
}
