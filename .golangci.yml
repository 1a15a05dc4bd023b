version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, gocritic, misspell, modernize, nilerr, revive, unconvert, unparam]
  settings:
    misspell:
      ignore-rules: [cancelled]
    depguard:
      rules:
        pure:
          files: ["**/backfill/*.go", "**/internal/turn/*.go", "**/internal/calls/*.go"]
          list-mode: lax
          deny:
            - {pkg: context, desc: this package has no I/O and no goroutines}
            - {pkg: io, desc: this package has no I/O}
            - {pkg: net, desc: this package has no I/O}
            - {pkg: os, desc: this package has no I/O}
            - {pkg: sync, desc: this package has no goroutines}
            - {pkg: github.com/agentstream/agentstream/internal/follow, desc: this package has no I/O}
            - {pkg: github.com/agentstream/agentstream/internal/pace, desc: this package has no clock}
        logs:
          files: ["**/internal/follow/*.go", "**/internal/share/*.go"]
          list-mode: lax
          deny:
            - {pkg: github.com/agentstream/agentstream/internal/turn, desc: a log knows nothing of turns}
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker|Tick)$', msg: this package is told the time}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path-except: '(^|/)(backfill|internal/turn|internal/calls)/'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
