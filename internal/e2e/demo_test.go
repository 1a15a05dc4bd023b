package e2e

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/agentstream/agentstream/stream/streamtest"
)

func (p page) text(selector string) string {
	return eval[string](p, fmt.Sprintf(`(e => e.value ?? e.textContent)(document.querySelector(%q))`, selector))
}

// waitOnScreen waits until the last element that a selector finds can be seen without scrolling.
func (p page) waitOnScreen(selector string) {
	p.t.Helper()
	p.waitFor(fmt.Sprintf(`(e => { const r = e?.getBoundingClientRect(); return r && e.contains(document.elementFromPoint(r.x + r.width / 2, r.y + r.height / 2)) })
		([...document.querySelectorAll(%q)].pop())`, selector))
}

// doubleClick clicks twice in one place, whatever the first click puts there.
func (p page) doubleClick(selector string) {
	p.t.Helper()
	at := eval[[]float64](p, fmt.Sprintf(`(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector(%q).getBoundingClientRect())`, selector))
	p.do(chromedp.MouseClickXY(at[0], at[1]), chromedp.Sleep(150*time.Millisecond), chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)))
}

func TestDemoPage(t *testing.T) {
	addr, _ := startRelay(t, installRelay(t), []string{})
	p := open(t, addr)
	p.screenshot("welcome")
	p.click("#sample")
	p.waitForText(".agent", "your attachment")
	p.doubleClick("#stop")
	p.waitForText(".note", "Stopped.")

	p.say("Why do event streams lose events?")
	p.waitForText("#activity", "web_search")
	for range 10 {
		p.click("#drop")
	}
	p.waitForText("#activity", "upstream is down")
	p.waitFor(`document.querySelector("#recovered").textContent > 0`)
	p.waitForText(".card.working", "Archivist")
	p.click(".card summary")
	p.waitForText(".card .agent.writing", "Confirmed")
	p.screenshot("card")
	p.waitForText(".agent.writing", "Findings")
	p.click(".card + .card summary") // once it has ended
	p.waitForText(".card + .card .agent", "every event.")
	equal(t, []int{2, 2, 2}, eval[[]int](p, `[".card .user", ".card .agent", ".card:not(.working)"].map(s => document.querySelectorAll(s).length)`))
	p.click("#cut")
	p.waitForText("#cuts", "1")
	p.waitForText(".agent.writing", "What hides it")
	equal(t, 1, strings.Count(strings.Join(p.transcript(), ""), "Findings"))
	p.waitForText(".approval", `"words": "1`) // the server's tool has counted them
	p.waitForText("#announcer", "Research brief")
	p.screenshot("wide")

	before := p.transcript()
	for _, size := range [][2]int64{{320, 568}, {740, 340}} {
		p.do(chromedp.EmulateViewport(size[0], size[1]), chromedp.Reload())
		p.waitOnScreen(`.approval [value="deny"]`)
		equal(t, before[len(before)-2:], p.transcript()[len(p.transcript())-2:])
		equal(t, true, eval[bool](p, `document.documentElement.scrollWidth <= innerWidth && scroller.clientHeight > innerHeight / 2`))
		p.screenshot(fmt.Sprint(size[0]))
	}
	eval[any](p, `scroller.scrollTo(0, 0), 0`)
	p.click("#review")
	p.waitOnScreen(`.approval [value="deny"]`)
	p.click(`.approval [value="deny"]`)
	p.waitFor(`!document.querySelector(".approval")`)
	equal(t, false, strings.Contains(p.text("#activity"), "publish_page"))
	p.waitForText("#announcer", "I have not published it.")
	equal(t, "message", eval[string](p, `document.activeElement.id`))

	eval[any](p, `scroller.scrollTo(0, 0), 0`)
	p.do(chromedp.SendKeys(chromedp.CSS("#message"), "  And then?"))
	p.doubleClick("#send")
	p.waitForText(".agent.writing", "I read")
	p.waitOnScreen(".agent.writing")
	p.do(chromedp.SendKeys(chromedp.CSS("#message"), "שלום!"))
	p.doubleClick("#stop")
	p.waitForText(".agent.stopped", "I read")
	tail := p.transcript()[len(before)+1:]
	equal(t, []any{3, "  And then?", "Stopped.", "שלום!"}, []any{len(tail), tail[0], tail[len(tail)-1], p.text("#message")})
	equal(t, true, eval[bool](p, `message.matches(":dir(rtl)") && document.activeElement === message`))

	files := []string{filepath.Join(t.TempDir(), "a.zip"), filepath.Join(t.TempDir(), "large.txt")}
	for _, file := range files {
		check(t, os.WriteFile(file, bytes.Repeat([]byte("a"), 5<<20), 0o600))
	}
	p.do(chromedp.SetUploadFiles(chromedp.CSS("#files"), files))
	p.waitForText("#problem", "a.zip")
	p.waitForText("#attached", "large.txt")
	p.do(chromedp.Reload())
	p.waitForText("#attached", "large.txt")
	equal(t, "שלום!", p.text("#message"))

	p.click("#new")
	p.waitToSee("#welcome")
	p.waitFor(`drops.textContent + recovered.textContent + cuts.textContent === "000"`)
	equal(t, 0, len(p.transcript()))
}

// approver asks for an approval if the message is "ask", and otherwise repeats it.
func approver(turn *streamtest.Turn) {
	if turn.Message == "ask" {
		turn.Use(0, streamtest.Tool{Name: "deploy", Ask: true})
	}
	turn.Say("re: " + turn.Message)
}

func TestTwoTabsShowOneConversation(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: approver})
	t.Cleanup(api.Close)
	addr, _ := startRelay(t, installRelay(t), liveEnv(api), "-live")
	a := open(t, addr)
	b := a.newTab(addr)
	b.waitToSee("#welcome")

	api.Inject(streamtest.OpCreate, streamtest.Fault{Delay: 2 * time.Second})
	a.say("one")
	b.say("two")
	for _, p := range []page{a, b} {
		p.waitFor(`document.querySelectorAll("#log .user").length === 2`)
		p.waitForEnd()
	}
	equal(t, 1, api.Stats().Creates)

	a.say("ask")
	a.waitForText(".approval", "deploy")
	b.waitForText(".approval", "deploy")
	b.click(`.approval [value="allow"]`)
	a.waitForText(".agent", "re: ask")
	b.waitForText(".agent", "re: ask")
	a.waitFor(`!document.querySelector(".approval")`)
	equal(t, a.transcript(), b.transcript())

	var picture bytes.Buffer
	check(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 30, 20))))
	file := filepath.Join(t.TempDir(), "picture.png")
	check(t, os.WriteFile(file, picture.Bytes(), 0o600))
	a.do(chromedp.SetUploadFiles(chromedp.CSS("#files"), []string{file}))
	a.waitForText("#attached", "picture.png")
	a.say("")
	b.waitFor(`document.querySelector("#log .user img")?.naturalWidth === 30`)

	for i := range 10 {
		a.waitForEnd()
		a.say(fmt.Sprint("more ", i))
		a.waitForText(".agent", fmt.Sprint("re: more ", i))
	}
	b.do(chromedp.Reload())
	b.waitForText(".agent", "re: more 9")
	equal(t, 20, len(b.transcript()))
	b.click("#earlier")
	b.waitFor(`earlier.hidden`)
	equal(t, a.transcript(), b.transcript())

	a.click("#new")
	b.waitToSee("#welcome")
	b.say("anew")
	a.waitForText(".agent", "re: anew")
	equal(t, []string{"anew", "re: anew"}, a.transcript())
}

func TestRestart(t *testing.T) {
	resume := make(chan struct{})
	api := streamtest.NewServer(&streamtest.Options{Agent: func(turn *streamtest.Turn) {
		if turn.Message == "count" {
			<-resume
			turn.Message = turn.Use(0, streamtest.Tool{Name: "count_words", Input: `{"text":"a b c"}`, Custom: true})[0].Text
		}
		approver(turn)
	}})
	t.Cleanup(api.Close)
	program, env := installRelay(t), liveEnv(api)
	addr, kill := startRelay(t, program, env, "-live")
	_, port, _ := net.SplitHostPort(addr)
	p := open(t, addr)

	// The session survives, and its call has waited for a server.
	p.say("count")
	p.waitForText("#log .user", "count")
	kill()
	close(resume)
	p.waitForText("#activity", "Reconnecting")
	p.say("ask")
	p.do(chromedp.SendKeys(chromedp.CSS("#message"), "a draft"))
	_, kill = startRelay(t, program, env, "-live", "-port", port)
	p.waitForText(".agent", "re: 3")
	p.waitToSee(".unsent")
	p.do(chromedp.Reload())
	p.waitToSee(".unsent")
	equal(t, []string{"ask", "a draft"}, []string{p.text("#outbox .user"), p.text("#message")})
	p.click(".unsent button")
	p.waitForText(".approval", "deploy")
	equal(t, []string{"count", "re: 3", "ask"}, p.transcript())

	// The session is gone.
	kill()
	startRelay(t, program, []string{}, "-port", port)
	for range 2 {
		p.waitToSee("#ended")
		equal(t, []any{"This conversation has ended.", false}, []any{p.text("#why"), eval[bool](p, `!!document.querySelector(".approval") || !banner.hidden`)})
		p.do(chromedp.Reload())
	}
	p.click("#restart")
	p.waitToSee("#welcome")
	equal(t, "a draft", p.text("#message"))
}

// A wire forwards connections. Those that are open when it is unplugged go dead, and are never closed.
type wire struct {
	mu        sync.Mutex
	unplugged bool
	far       []net.Conn
}

func (w *wire) listen(t *testing.T, to string) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { near.Close() })
			w.mu.Lock()
			if far, err := net.Dial("tcp", to); err == nil && !w.unplugged {
				w.far = append(w.far, far)
				go func() { _, _ = io.Copy(far, near) }()
				go func() { _, _ = io.Copy(near, far) }()
			} else {
				near.Close()
			}
			w.mu.Unlock()
		}
	}()
	return listener.Addr().String()
}

func (w *wire) set(p page, unplugged bool) {
	w.mu.Lock()
	w.unplugged = unplugged
	for _, far := range w.far {
		far.Close()
	}
	w.mu.Unlock()
	_, err := chromedp.Call(p.ctx, network.OverrideNetworkState, network.OverrideNetworkStateParams{Offline: unplugged, DownloadThroughput: -1, UploadThroughput: -1})
	check(p.t, err)
}

func TestPageResumesWhenTheNetworkIsBack(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: func(turn *streamtest.Turn) { turn.SaySlowly("a b c d e f", 300*time.Millisecond) }})
	t.Cleanup(api.Close)
	addr, _ := startRelay(t, installRelay(t), liveEnv(api), "-live")
	var w wire
	p := open(t, w.listen(t, addr))
	p.say("hi")
	p.waitForText(".agent.writing", "a")
	w.set(p, true)
	p.waitForText("#activity", "Reconnecting")
	p.say("sent while offline")
	w.set(p, false)
	p.waitForText("#log .user", "sent while offline")
	p.waitFor(`banner.hidden`)
	equal(t, []any{[]string{"hi", "a b c d e f"}, 2}, []any{p.transcript()[:2], api.Stats().Sends})
}

func TestApprovalGetsPastSocketsThatDiedUnnoticed(t *testing.T) {
	api := streamtest.NewServer(&streamtest.Options{Agent: approver})
	t.Cleanup(api.Close)
	addr, _ := startRelay(t, installRelay(t), liveEnv(api), "-live")
	var w wire
	p := open(t, w.listen(t, addr))
	p.say("ask")
	p.waitForText(".approval", "deploy")
	w.set(p, false)
	p.click(`.approval [value="allow"]`)
	p.waitForText(".agent", "re: ask")
	equal(t, 2, api.Stats().Sends)
}
