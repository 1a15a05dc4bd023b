// Package interop tests agentstream against Anthropic's Go SDK and the OpenAPI
// spec that ships inside it, and, on request, against the hosted API.
package interop
