package main

// This file reads the users file. Unlike the config, it is taken whole or not at
// all, and an unknown key is an error: a mistyped one would grant too much.

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

type tokenDigest [sha256.Size]byte

// A user is who may come in, and what they may use.
type user struct {
	name   string
	place  string // in the file
	token  tokenDigest
	shared bool // it stands for several people

	servers []string   // nil for all
	tools   toolFilter // of names as the gateway lists them
}

// sharedUser stands for all who hold the one token.
func sharedUser(token string) *user {
	return &user{name: "bearer", token: sha256.Sum256([]byte(token)), shared: true}
}

// mayUse is true of a nil user, for a gateway that asks for no token.
func (u *user) mayUse(source string) bool {
	return u == nil || u.servers == nil || slices.ContainsFunc(u.servers, sameName(source))
}

// sameName overlooks the spaces around a name.
func sameName(name string) func(string) bool {
	return func(other string) bool { return strings.TrimSpace(other) == strings.TrimSpace(name) }
}

func (u *user) mayCall(tool string) bool { return u == nil || u.tools.shows(tool) }

// usersDialect has no $NAME, so that a token is never taken for one by chance.
var usersDialect = &dialect{host: "gomcp", noWorkspace: true}

func readUsers(log *console, files fileSet, path string) ([]*user, error) {
	data, err := files.read(path)
	if err != nil {
		return nil, err
	}
	log.reveal(path)
	file, err := parseJSONFile(path, data)
	if err != nil {
		return nil, err
	}
	if jsonType(file.root.value) != "object" {
		return nil, fmt.Errorf(`%s: want an object with a member for each user, such as {"alice": {"token": "..."}}`, path)
	}

	dir := filepath.Dir(path)
	values := scope{log: log, files: files, dialect: usersDialect, dir: dir, workspace: dir}
	var users []*user
	names := map[string]bool{}
	tokens := map[tokenDigest]string{}
	for _, m := range file.root.members() {
		u, err := readUser(values, file, m)
		switch {
		case err != nil:
			return nil, err
		case names[u.name]:
			return nil, fmt.Errorf("%s: the name is used twice", u.place)
		case tokens[u.token] != "":
			return nil, fmt.Errorf("%s: %q has the same token", u.place, tokens[u.token])
		}
		names[u.name] = true
		tokens[u.token] = u.name
		users = append(users, u)
	}
	return users, nil
}

func readUser(values scope, file *jsonFile, object member) (*user, error) {
	where := func(m member) string { return fmt.Sprintf("%s: user %q", file.place(m.offset), object.name) }
	u := &user{name: object.name, place: where(object)}
	if u.name == "" {
		return nil, fmt.Errorf("%s: the name is empty", u.place)
	}
	seen := map[string]bool{}
	for _, m := range object.members() {
		if seen[m.name] {
			return nil, fmt.Errorf("%s: %q is given twice", where(m), m.name)
		}
		seen[m.name] = true
		if err := u.set(values, m); err != nil {
			return nil, fmt.Errorf("%s: %q: %w", where(m), m.name, err)
		}
	}
	if !seen["token"] {
		return nil, fmt.Errorf(`%s: want an object with a "token"`, u.place)
	}
	return u, nil
}

func (u *user) set(values scope, m member) (err error) {
	if m.is("null") && m.name != "token" {
		return errors.New("want a list of strings; leave the key out for the default")
	}
	switch m.name {
	case "token":
		u.token, err = readToken(values, m)
	case "servers":
		u.servers, err = values.list(m.value)
	case "includeTools":
		var patterns []string
		patterns, err = values.patterns(m.value)
		u.tools.include = [][]string{patterns}
	case "excludeTools":
		u.tools.exclude, err = values.patterns(m.value)
	default:
		err = errors.New(`unknown key; want "token", "servers", "includeTools" or "excludeTools"`)
	}
	return err
}

func readToken(values scope, m member) (tokenDigest, error) {
	var digest tokenDigest
	token, err := values.required(m.value)
	if err != nil {
		return digest, err
	}
	token = strings.TrimSpace(token)
	values.log.hide(token)

	scheme, digits, _ := strings.Cut(token, ":")
	switch {
	case strings.HasPrefix(token, "$") && token == jsonText(m.value):
		return digest, errors.New("write a variable as ${NAME}")
	case !strings.EqualFold(scheme, "sha256") && strings.ContainsFunc(token, unicode.IsSpace):
		return digest, errors.New(`it has a space; give the token alone, without "Bearer"`)
	case !strings.EqualFold(scheme, "sha256"):
		return sha256.Sum256([]byte(token)), nil
	}
	decoded, err := hex.DecodeString(strings.TrimSpace(digits))
	if err != nil || len(decoded) != len(digest) {
		return digest, errors.New("want 64 hexadecimal digits in a SHA-256 digest")
	}
	digest = tokenDigest(decoded)
	if digest == sha256.Sum256(nil) {
		return digest, errors.New("it is the digest of an empty token")
	}
	return digest, nil
}

// unknownServers finds the names that grant nothing. They are no error, since
// the config and the users file are saved one after the other.
func unknownServers(users []*user, sources []*source) []warning {
	var warnings []warning
	for _, u := range users {
		for _, name := range u.servers {
			if !slices.ContainsFunc(sources, func(s *source) bool { return sameName(name)(s.name) }) {
				const message = "there is no such server: name an entry of the config, or a flag's file or command as it was typed"
				warnings = append(warnings, warning{message, u.place, name})
			}
		}
	}
	return warnings
}
