package mcp

// This file reads what a server asks of an OAuth client: the Bearer challenge
// (RFC 6750, section 3) of a WWW-Authenticate header (RFC 9110, section 11.6.1).

import (
	"net/http"
	"strings"
)

type oauthChallenge struct {
	metadata string // the URL of the protected resource metadata, if given
	scope    string
	stepUp   bool // the token is good but lacks scope
}

// oauthChallengeOf reports whether another token could change resp, and which.
func oauthChallengeOf(resp *http.Response) (oauthChallenge, bool) {
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return oauthChallenge{}, false
	}
	header := strings.Join(resp.Header.Values("WWW-Authenticate"), ",")
	params := oauthBearerParams(header)
	c := oauthChallenge{metadata: params["resource_metadata"], scope: params["scope"], stepUp: params["error"] == "insufficient_scope"}
	return c, c.stepUp || resp.StatusCode == http.StatusUnauthorized && (params != nil || header == "")
}

// oauthBearerParams returns the parameters of the first Bearer challenge in
// header under their lower-case names, or nil if there is no such challenge.
// It lets pass two common slips: a missing comma, and a URL without quotes.
func oauthBearerParams(header string) (params map[string]string) {
	for {
		var name, value string
		if name, header = oauthCutWord(strings.TrimLeft(header, " \t,="), " \t,="); name == "" {
			return params
		}
		rest, isParam := strings.CutPrefix(strings.TrimLeft(header, " \t"), "=")
		switch {
		case isParam:
			value, header = oauthCutValue(strings.TrimLeft(rest, " \t"))
			if params != nil {
				params[strings.ToLower(name)] = value
			}
		case params != nil:
			return params
		case strings.EqualFold(name, "Bearer"):
			params = map[string]string{}
		}
	}
}

func oauthCutWord(s, delimiters string) (word, rest string) {
	if i := strings.IndexAny(s, delimiters); i >= 0 {
		return s[:i], s[i:]
	}
	return s, ""
}

// oauthCutValue reads a word or a quoted string. One that is cut off is empty.
func oauthCutValue(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		return oauthCutWord(s, " \t,")
	}
	var text []byte
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			return string(text), s[i+1:]
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		text = append(text, s[i])
	}
	return "", ""
}
