package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentstream/agentstream/internal/doctest"
	"github.com/agentstream/agentstream/stream/streamtest"
)

// checkout copies the project, as it is on disk, into a new git repository.
func checkout(t *testing.T, dir string) {
	for name := range strings.Lines(command(t, "../..", nil, "git", "ls-files", "--cached", "--others", "--exclude-standard")) {
		name = strings.TrimSpace(name)
		if data, err := os.ReadFile(filepath.Join("../..", name)); err == nil {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		}
	}
	command(t, dir, nil, "sh", "-ec", "git init -qb main; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test")
}

// docBlocks returns a page's code blocks in one language.
func docBlocks(t *testing.T, page, language string) []string {
	text, err := os.ReadFile(filepath.Join("../..", page))
	check(t, err)
	return doctest.Blocks(string(text), language)
}

// TestInstallSteps runs the install steps of the docs as they are written, in a
// new module beside a checkout, and then the README's first snippet.
func TestInstallSteps(t *testing.T) {
	block := func(page, language, containing string) string {
		for _, block := range docBlocks(t, page, language) {
			if strings.Contains(block, containing) {
				return block
			}
		}
		t.Fatalf("%s has no %s block with %q", page, language, containing)
		return ""
	}
	root := t.TempDir()
	checkout(t, filepath.Join(root, "agentstream"))
	api := streamtest.NewServer(nil)
	defer api.Close()
	goEnv := strings.Fields(command(t, ".", nil, "go", "env", "GOMODCACHE", "GOPROXY"))
	env := []string{ // a module cache and a git configuration of its own, so that nothing is left behind
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw", "GOSUMDB=off", "GOPROXY=file://" + goEnv[0] + "/cache/download," + goEnv[1],
		"GIT_CONFIG_GLOBAL=" + filepath.Join(root, "gitconfig"), "GOBIN=" + filepath.Join(root, "bin"),
		"ANTHROPIC_BASE_URL=" + api.URL, "ANTHROPIC_API_KEY=key",
	}

	for name, steps := range map[string]string{"replace": block("README.md", "sh", "-replace"), "git": block("README.md", "sh", "insteadOf")} {
		dir := filepath.Join(root, name)
		check(t, os.Mkdir(dir, 0o700))
		program := strings.Replace(doctest.Program(block("README.md", "go", "")), "sessionID string", `sessionID = "`+api.NewSession().ID+`"`, 1)
		check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(program), 0o600))
		out := command(t, dir, env, "sh", "-ec", "go mod init example.com/app\n"+steps+"go run .")
		if !strings.Contains(out, "You said: ") {
			t.Errorf("with %s, the snippet printed %q", name, out)
		}
		check(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(doctest.Program(block("docs/deployment.md", "go", "redisstore"))), 0o600))
		steps = map[string]string{"replace": block("docs/deployment.md", "sh", "redisstore"), "git": "GOPRIVATE=" + module + " go get " + module + "/stream/redisstore@main\n"}[name]
		command(t, dir, env, "sh", "-ec", steps+"go run .")
	}

	command(t, root, append(env, "GOPRIVATE="+module), "go", "install", module+"/examples/tail@main", module+"/examples/relay@main")
	lines := strings.Split(strings.TrimSpace(command(t, t.TempDir(), nil, filepath.Join(root, "bin", "tail"))), "\n")
	equal(t, true, strings.HasPrefix(lines[len(lines)-1], `{"type":"done","stop_reason":"end_turn"`))
	startRelay(t, filepath.Join(root, "bin", "relay"), []string{})
}
