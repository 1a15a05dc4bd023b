// Package doctest turns the Go snippets in the docs into programs, so that tests can compile and run them.
package doctest

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// Blocks returns the fenced code blocks of one language in a Markdown page.
func Blocks(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

var packages = []string{
	"context", "errors", "fmt", "io", "iter", "log", "net/http", "net/http/httptest", "strings", "testing", "testing/synctest", "time",
	"github.com/agentstream/agentstream/ndjson", "github.com/agentstream/agentstream/relay",
	"github.com/agentstream/agentstream/relay/aisdk", "github.com/agentstream/agentstream/relay/agui",
	"github.com/agentstream/agentstream/stream", "github.com/agentstream/agentstream/stream/streamtest",
	"github.com/agentstream/agentstream/stream/redisstore", "github.com/redis/go-redis/v9",
}

// surroundings are the names that a snippet may take for granted.
const surroundings = `
var (
	ctx       = context.Background()
	client    *stream.Client
	session   *stream.Session
	cursor    stream.Cursor
	tools     stream.Option
	sessionID string
)

func login(*http.Request) (string, bool) { return "", false }
func sessionOfUser(string) string { return "" }
func newChatKey(user string) string { return user }
func saveSession(user, id string) error { return nil }
`

// Program makes a main package of a snippet, which is either declarations or the body of main.
func Program(snippet string) string {
	body := "func main() {\n" + snippet + "}\n"
	if strings.HasPrefix(snippet, "func ") {
		body = snippet + "func main() {}\n"
	}
	body = surroundings + body
	var imports strings.Builder
	for _, p := range packages {
		name := path.Base(strings.Replace(p, "go-redis/v9", "redis", 1))
		if regexp.MustCompile(`\b` + name + `\.[A-Z]`).MatchString(body) {
			fmt.Fprintf(&imports, "import %q\n", p)
		}
	}
	return "package main\n" + imports.String() + body
}
