package cli

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func run(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, err bytes.Buffer
	code = Run(t.Context(), args, Stdio{Out: &out, Err: &err})
	return code, regexp.MustCompile(" +").ReplaceAllString(out.String(), " "), err.String()
}

func writeConfig(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "buzz.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCheckReportsEveryMistakeAndChangesNothing(t *testing.T) {
	data := filepath.Join(t.TempDir(), "data")
	t.Setenv("BUZZ_LISEN", ":1")
	if code, _, said := run(t, "config", "check", "--data", data); code != 0 || !strings.Contains(said, "BUZZ_LISEN is not a setting") {
		t.Errorf("exit code %d: %s", code, said)
	}
	if _, err := os.Stat(data); err == nil {
		t.Error("the data directory was made")
	}
	mistakes := map[string]string{
		"listen": "127.0.0.1:99999", "api-key": "short", "store": "postgres://db", "feed-quiet-hours": "night", "heat-top": "101",
		"webhook-url": "ftp://hooks", "jwks-issuer": "me", "allow-origin": "app.test", "join": "seed", "acme-ca": "no.pem",
	}
	var file string
	for key, value := range mistakes {
		file += fmt.Sprintf("%s = %q\n", key, value)
	}
	code, _, said := run(t, "config", "check", "--config", writeConfig(t, file))
	for key := range mistakes {
		if code != exitFailure || !strings.Contains(said, "--"+key) {
			t.Errorf("%s is not reported: exit code %d: %s", key, code, said)
		}
	}
}

func TestShowGivesSourcesAndHidesSecrets(t *testing.T) {
	t.Setenv("BUZZ_MAX_KEYS", "2")
	args := []string{
		"config", "show", "--config", writeConfig(t, "node = 'file'\nmax-keys = 1\nheartbeat = '3s'"), "--node", "flag",
		"--store", "mongodb://ann:pa@ss/SESAME@a:1,b:2/buzz?tlsCertificateKeyFilePassword=SESAME", "--webhook-url", "https://hooks.test/SESAME",
	}
	for name := range flagsByName(newParser(t.Context(), new(commands), Stdio{}).Model.Node) {
		if strings.Contains(name, "secret") || name == "api-key" {
			args = append(args, "--"+name, "SESAME")
		}
	}
	code, out, said := run(t, args...)
	if code != 0 || strings.Contains(out+said, "SESAME") {
		t.Errorf("exit code %d: %s%s", code, out, said)
	}
	for _, want := range []string{
		"node = 'flag' # flag", "max-keys = 2 # BUZZ_MAX_KEYS", "heartbeat = '3s' # file", "max-topic = 255 # default",
		"api-key = '(hidden)' # flag", "store = 'mongodb://(hidden)@a:1,b:2/buzz?(hidden)' # flag",
	} {
		if !strings.Contains(out, "\n"+want+"\n") {
			t.Errorf("no line %q in\n%s", want, out)
		}
	}
}

func TestWhatShowPrintsIsAConfigFile(t *testing.T) {
	_, first, _ := run(t, "config", "show", "--memory", "1500MiB", "--heat-weights", "like=2;vote=0.5", "--allow-origin", "https://a.test,*",
		"--data", `C:\ann's buzz`, "--webhook-events", "user.online", "--log-level", "debug")
	code, second, said := run(t, "config", "show", "--config", writeConfig(t, first))
	sources := regexp.MustCompile(`(?m) # \w+$`)
	if code != 0 || sources.ReplaceAllString(first, "") != sources.ReplaceAllString(second, "") || strings.Contains(second, "# default") {
		t.Errorf("%s\n%s\nbecame\n%s", said, first, second)
	}
}

func readFiles(t *testing.T, pattern *regexp.Regexp, dirs ...string) (text []byte) {
	for _, dir := range dirs {
		err := filepath.WalkDir("../../"+dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !pattern.MatchString(path) || strings.HasSuffix(path, "_test.go") {
				return err
			}
			more, err := os.ReadFile(path)
			text = append(text, more...)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return text
}

func TestFlagsAndDocsAgree(t *testing.T) {
	docs := readFiles(t, regexp.MustCompile(`\b(cli|configuration)\.md$`), "docs")
	flags := flagsByName(newParser(t.Context(), new(commands), Stdio{}).Model.Node)
	for name, flag := range flags {
		if want := "BUZZ_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")); !slices.Equal(flag.Envs, []string{want}) {
			t.Errorf("--%s has the variables %v", name, flag.Envs)
		}
		if !bytes.Contains(docs, []byte("`--"+name+"`")) {
			t.Errorf("--%s is in neither docs/cli.md nor docs/configuration.md", name)
		}
	}
	for _, found := range regexp.MustCompile("`--([a-z-]+)").FindAllSubmatch(docs, -1) {
		if name := string(found[1]); flags[name] == nil && name != "config" && name != "help" {
			t.Errorf("--%s is documented, but is no flag", name)
		}
	}
	// A default in a table is a number, or is in backquotes.
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z-]+)` \\| (?:`([^`]+)`|([0-9.]+h?)) \\|").FindAllSubmatch(docs, -1) {
		if flag, said := flags[string(row[1])], string(row[2])+string(row[3]); flag != nil && flag.Default != said {
			t.Errorf("--%s defaults to %q, and the docs say %q", flag.Name, flag.Default, said)
		}
	}
}

// This finds a setting that no code mentions. What each does is for its own package's tests.
func TestEverySettingIsRead(t *testing.T) {
	code := readFiles(t, regexp.MustCompile(`\.go$`), "internal", "edge", "cluster", "proto")
	var visit func(reflect.Type)
	visit = func(settings reflect.Type) {
		for field := range settings.Fields() {
			if _, embedded := field.Tag.Lookup("embed"); embedded {
				visit(field.Type)
			} else if field.Tag.Get("help") != "" && !regexp.MustCompile(`\.`+field.Name+`\b`).Match(code) {
				t.Errorf("nothing reads %s.%s", settings, field.Name)
			}
		}
	}
	visit(reflect.TypeFor[serveSettings]())
}
