package interop

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

type object = map[string]any

// A spec is the OpenAPI document in the SDK's module.
type spec struct {
	doc      object
	compiler *jsonschema.Compiler
	mu       sync.Mutex
}

var loadSpec = sync.OnceValue(func() *spec {
	dir := must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/anthropics/anthropic-sdk-go/v2").Output())
	zipped := must(os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "scripts", "mock-spec.json.gz")))
	s := &spec{doc: must(jsonschema.UnmarshalJSON(must(gzip.NewReader(bytes.NewReader(zipped))))).(object), compiler: jsonschema.NewCompiler()}
	s.compiler.AssertFormat()
	must(0, s.compiler.AddResource("spec.json", s.doc))
	return s
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const schemaPrefix = "#/components/schemas/BetaManagedAgents"

func (s *spec) validate(name string, text []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return must(s.compiler.Compile("spec.json" + schemaPrefix + name)).Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(text))))
}

func (s *spec) resolve(ref string) object {
	node := s.doc
	for part := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
		node = node[part].(object)
	}
	return node
}

// checkRequest holds a request against its operation.
func (s *spec) checkRequest(r *http.Request) error {
	parts := strings.Split(r.URL.Path, "/")
	if len(parts) > 3 {
		parts[3] = "{session_id}"
	}
	if len(parts) > 5 && parts[4] == "threads" {
		parts[5] = "{thread_id}"
	}
	operation := s.doc["paths"].(object)[strings.Join(parts, "/")+"?beta=true"].(object)[strings.ToLower(r.Method)].(object)
	for name := range r.URL.Query() {
		if name != "beta" && !slices.ContainsFunc(operation["parameters"].([]any), func(p any) bool { return p.(object)["name"] == name }) {
			return fmt.Errorf("%s is not a parameter", name)
		}
	}
	body, ok := operation["requestBody"].(object)
	if !ok {
		return nil
	}
	ref := body["content"].(object)["application/json"].(object)["schema"].(object)["$ref"].(string)
	return s.validate(strings.TrimPrefix(ref, schemaPrefix), must(io.ReadAll(must(r.GetBody()))))
}

// sample makes up a value with every field of a schema. Where there is a choice, it takes the nth.
func (s *spec) sample(schema object, n int) any {
	if ref, ok := schema["$ref"].(string); ok {
		return s.sample(s.resolve(ref), n)
	}
	for _, keyword := range []string{"oneOf", "anyOf", "allOf"} {
		if choices, ok := schema[keyword].([]any); ok {
			return s.sample(choices[n%len(choices)].(object), n)
		}
	}
	if value, ok := schema["const"]; ok {
		return value
	}
	if values, ok := schema["enum"].([]any); ok {
		return values[n%len(values)]
	}
	switch schema["type"] {
	case "object":
		value := object{}
		properties, _ := schema["properties"].(object)
		for i, name := range slices.Sorted(maps.Keys(properties)) {
			value[name] = s.sample(properties[name].(object), n+i)
		}
		return value
	case "array":
		return []any{s.sample(schema["items"].(object), n), s.sample(schema["items"].(object), n+1)}
	case "string":
		if schema["format"] == "date-time" {
			return "2000-01-01T00:00:00.12Z"
		}
		return fmt.Sprintf("naïve \"text\"\n%d", n)
	case "integer", "number":
		return n + 1
	case "boolean":
		return n%2 == 0
	}
	return nil
}

// checked returns a client that fails the test on a request that breaks the spec.
func checked(t *testing.T, next *http.Client) *http.Client {
	return &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		if err := loadSpec().checkRequest(r); err != nil {
			t.Errorf("%s %s: %v", r.Method, r.URL, err)
		}
		return next.Transport.RoundTrip(r)
	})}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
