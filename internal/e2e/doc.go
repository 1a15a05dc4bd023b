// Package e2e tests agentstream with the programs that its users put around it:
// Chromium, nginx, gin and the go command. It needs chromium and nginx on PATH.
package e2e
