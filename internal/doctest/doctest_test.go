package doctest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func pages(t *testing.T) map[string]string {
	names, _ := filepath.Glob("../../docs/*.md")
	pages := map[string]string{}
	for _, name := range append(names, "../../README.md") {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(text)
	}
	return pages
}

func TestSnippetsCompile(t *testing.T) {
	scratch, overlay := t.TempDir(), map[string]string{}
	write := func(name string, data []byte) string {
		name = filepath.Join(scratch, name)
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	var dirs []string
	for name, page := range pages(t) {
		for i, snippet := range Blocks(page, "go") {
			if !strings.HasSuffix(name, "recipes.md") && !strings.Contains(snippet, "anthropic.") && !strings.Contains(snippet, "redis.") { // the interop and e2e modules run those
				dir := fmt.Sprintf("%s_%d", strings.TrimSuffix(filepath.Base(name), ".md"), i+1)
				dirs, overlay[dir+"/main.go"] = append(dirs, "./"+dir), write(dir+".go", []byte(Program(snippet)))
			}
		}
	}
	if len(dirs) < 5 {
		t.Fatalf("found only %d snippets", len(dirs))
	}
	config, _ := json.Marshal(map[string]any{"Replace": overlay})
	if out, err := exec.Command("go", append([]string{"build", "-overlay", write("overlay.json", config)}, dirs...)...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for name, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(page, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(name), link[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}
