package integration

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/proto"
)

// canary is in every secret and payload that the node is given.
const canary = "c4n4ry"

func TestLogsHoldNoSecretTokenOrPayload(t *testing.T) {
	t.Parallel()
	// Errors about a URL tend to quote it, so the provider and the webhooks' receiver fail.
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer broken.Close()
	secret, url := strings.Repeat(canary, 6), broken.URL+"/?key="+canary
	signing := base64.StdEncoding.EncodeToString([]byte(secret))
	for format, wellFormed := range map[string]func([]byte) bool{"json": json.Valid, "text": regexp.MustCompile(`^time=\S+ level=[A-Z]+ msg=`).Match} {
		p := startProcess(t, []string{"BUZZ_API_KEY=" + secret, "BUZZ_TOKEN_SECRET=t" + secret, "BUZZ_WEBHOOK_SECRET=whsec_" + signing},
			"serve", "--listen=127.0.0.1:0", "--api-listen=127.0.0.1:0", "--log-level=debug", "--log-format="+format,
			"--webhook-url", url, "--jwks-url", url, "--jwks-issuer=i", "--jwks-audience=a")
		var lines []string
		await := func(pattern string) []string {
			for i, wanted := 0, regexp.MustCompile(pattern); ; i++ {
				if i == len(lines) {
					if lines = append(lines, receive(t, p.stderr)); lines[i] == "" {
						t.Fatalf("no line matches %s in %q", pattern, lines)
					}
				}
				if match := wanted.FindStringSubmatch(lines[i]); match != nil {
					return match
				}
			}
		}
		token := useWithCanaries(t, await(`listening.*api\W+(http://[\d.:]+)`)[1], secret)
		await("a webhook failed")
		await("could not fetch")
		await("closing a session.*unauthorized")
		must(0, p.cmd.Process.Signal(os.Interrupt))
		for line := range p.stderr {
			lines = append(lines, line)
		}
		for _, line := range lines {
			if !wellFormed([]byte(line)) {
				t.Errorf("this line is not %s: %s", format, line)
			}
			for _, private := range append(strings.Split(token, "."), canary, signing[:16]) {
				if strings.Contains(line, private) {
					t.Errorf("this line holds %s: %s", private, line)
				}
			}
		}
	}
}

// useWithCanaries sends good and bad payloads and tokens, and returns the good token.
func useWithCanaries(t *testing.T, api, key string) string {
	payload := []byte(`"` + canary + `"`)
	for path, bodies := range map[string][]string{
		"/v1/publish": {`{"topic":"t","data":@}`, `{"user":"ann","durable":true,"data":@}`, `{"topic":"t","data":@`, `{"topic":"t","data_base64":@}`},
		"/v1/posts":   {`{"author":"ann","data":@}`, `{"author":1,"data":@}`},
	} {
		for _, body := range bodies {
			for _, bearer := range []string{key, "wrong" + canary} {
				req := must(http.NewRequest(http.MethodPost, api+path, strings.NewReader(strings.ReplaceAll(body, "@", string(payload)))))
				req.Header.Set("Authorization", "Bearer "+bearer)
				resp, err := http.DefaultClient.Do(req)
				must(0, err)
				resp.Body.Close()
			}
		}
	}
	backend := must(client.NewBackend(api, key, client.BackendOptions{}))
	defer backend.Close()
	creds := must(backend.Credentials(patient(t), client.CredentialsRequest{User: "ann", Publish: []string{"t"}}))
	for _, transport := range []client.Transport{client.QUIC, client.WebTransport, client.WebSocket} {
		c := must(client.Connect(client.Options{Credentials: client.Fixed(creds), Transport: transport}))
		must(c.Publish(patient(t), "t", payload, client.PublishOptions{}))
		if _, err := c.Publish(patient(t), "forbidden", payload, client.PublishOptions{}); err == nil {
			t.Error("a publish with no grant was accepted")
		}
		c.Close()
	}
	bad := must(client.Connect(client.Options{Credentials: client.Fixed(proto.Credentials{Token: creds.Token + canary, Endpoints: creds.Endpoints})}))
	t.Cleanup(func() { _ = bad.Close() })
	return creds.Token
}
