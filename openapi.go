package mcp

// This file turns an OpenAPI document into a server: which operations become
// tools, under what names, and where they are served. Its siblings, in the
// order of the work:
//
//	openapi_document      the document as a tree, and its references
//	openapi_swagger       a Swagger 2.0 operation, respelled as OpenAPI 3
//	openapi_operation     one operation with its path and parameters, as a tool
//	openapi_body          its body
//	openapi_schema*       its schemas
//	openapi_request       a call's arguments, as an HTTP request
//	openapi_call          the response, as a result

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// OpenAPIOptions configures [OpenAPI]. The zero value calls the document's
// first server without credentials.
type OpenAPIOptions struct {
	// Name is the server's name. The default is the document's title.
	Name string
	// HTTPClient sends the requests; the default is [http.DefaultClient]. No
	// redirect to another origin is followed. If the client itself adds
	// credentials, set BaseURL, or the document decides who receives them.
	HTTPClient *http.Client
	// BaseURL replaces the document's servers, or in Swagger 2.0 its schemes,
	// host and basePath. Its own path and query are kept. It is required with
	// Header or Prepare, unless the server that the document names has the
	// origin of DocumentURL.
	BaseURL string
	// DocumentURL is where the document came from. A relative or missing server
	// URL is resolved against it. It is never fetched.
	DocumentURL string
	// Header is sent with every request. A parameter that it supplies is not
	// offered as an argument. No header of the MCP caller is forwarded.
	Header http.Header
	// Prepare may change each request just before it is sent, for example to
	// add the caller's own credential: the request's context is the call's. It
	// runs concurrently. An error fails the call, and the caller sees its text.
	Prepare func(*http.Request) error
	// Files holds the files that the document refers to, with the document's
	// directory as its root. Without it, operations that need them are skipped.
	Files fs.FS
	// Routes choose and rename operations. The first that matches an operation
	// applies, and an operation that none matches is exposed.
	Routes []OpenAPIRoute
	// MaxResponseBytes is the size of a response body. The default is 8 MiB.
	MaxResponseBytes int
	// StreamTimeout is how long a response of unknown length is read before
	// the call returns what has come, with a note that there may be more. A
	// download, such as an image or a CSV file, is read for as long as it moves,
	// and fails after this much silence. The default is 30 seconds.
	StreamTimeout time.Duration
	// MaxDocumentBytes is the size of the document and its files together, with
	// YAML aliases expanded. The default is 128 MiB.
	MaxDocumentBytes int
	// MaxExpandedBytes is the size of the document with a part counted each
	// time that it is used, since every tool has its own copy of what it refers
	// to. The default is 32 MiB plus 256 times the size of the document and its
	// files.
	MaxExpandedBytes int
	// OutputSchemas publishes the schema of an operation's JSON response. A
	// response that departs from the document may then fail the call.
	OutputSchemas bool
	// Logger is the server's logger, and is told of each operation that is
	// skipped and why. The default is [slog.Default].
	Logger *slog.Logger
}

// An OpenAPIRoute is a rule for the operations that it matches.
type OpenAPIRoute struct {
	// Path is a regular expression, searched for in the path as the document
	// writes it, such as /pets/{id}. Empty matches every path.
	Path string `json:"path,omitempty"`
	// Method is an HTTP method in either case. Empty matches every method.
	Method string `json:"method,omitempty"`
	// Exclude leaves the operations out.
	Exclude bool `json:"exclude,omitempty"`
	// Name replaces the tool's name. Giving one name to two operations is a
	// [*NameCollisionError].
	Name string `json:"name,omitempty"`
	// Description replaces the tool's description.
	Description string `json:"description,omitempty"`
	// BaseURL takes the place of [OpenAPIOptions.BaseURL] for these operations,
	// and so receives the credentials.
	BaseURL string `json:"baseUrl,omitempty"`
	// OpenBody sends arguments that the document does not declare as fields of
	// the body, unless its schema forbids them. By default they are refused as
	// mistakes, unless the schema has additionalProperties.
	OpenBody bool `json:"openBody,omitempty"`
}

// OpenAPI returns a server whose tools call the operations of a Swagger 2.0 or
// OpenAPI 3.0, 3.1 or 3.2 document in JSON or YAML. It makes no request itself,
// and follows no reference over the network. An operation that cannot be
// expressed is skipped and logged; it is an error if that leaves none. opts may
// be nil.
//
// A tool's arguments are the operation's parameters and the properties of its
// body, or "body" if that is not a plain object. No argument can change the
// host, climb out of the path, add a header or replace a credential.
//
// A result's first block is the body of the response. Headers that a caller may
// need, such as Link and ETag, follow in an embedded resource, which [Call] and
// [ToolResult.Text] pass over.
func OpenAPI(document []byte, opts *OpenAPIOptions) (*Server, error) {
	im := &openapiImport{
		openapiAPI: &openapiAPI{OpenAPIOptions: valueOf(opts)},
		warned:     map[[2]string]bool{},
		loaded:     map[string]*openapiFile{},
		reach:      map[*openapiNode]map[*openapiShape]bool{},
	}
	s, err := im.server(document)
	if err != nil {
		return nil, fmt.Errorf("openapi: %w", err)
	}
	return s, nil
}

// An openapiAPI is what the calls of one document share.
type openapiAPI struct {
	OpenAPIOptions
	keys map[string]bool // the places that hold credentials, by openapiPlace
}

// An openapiImport is what reading one document needs. No tool keeps it.
type openapiImport struct {
	*openapiAPI
	document   *openapiNode
	version    string   // "2.0", "3.0", "3.1", or "3.2" for that and any later
	source     *url.URL // DocumentURL
	mainServer string   // the server that BaseURL is taken to stand for
	buffer     []byte   // for writing schemas
	warned     map[[2]string]bool

	loaded      map[string]*openapiFile
	room        int   // what is left of MaxDocumentBytes
	size, spent int64 // of the files as they were given, and of the allowance

	depth int                                     // of the schemas being converted
	heirs map[*openapiNode][]*openapiNode         // see heirsOf
	reach map[*openapiNode]map[*openapiShape]bool // see openapiReach
}

// An openapiEntry is an operation as the document lists it.
type openapiEntry struct {
	method, path      string
	item, node        *openapiNode
	name, description string
	twin              bool // its operationId is another's too
	route             OpenAPIRoute
	err               error // why it is skipped
}

func (e *openapiEntry) String() string { return strings.TrimSpace(e.method + " " + e.path) }

func (im *openapiImport) server(document []byte) (_ *Server, err error) {
	defer im.recoverOverspending(&err)
	if err := im.readDocument(document); err != nil {
		return nil, err
	}
	if err := im.configure(); err != nil {
		return nil, err
	}
	entries := im.entries()
	if entries == nil {
		return nil, errors.New("the document has no operations under paths")
	}
	if err := im.applyRoutes(entries); err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e *openapiEntry) bool { return e.route.Exclude })
	openapiDescribeEntries(entries)

	info := im.document.get("info")
	name := cmp.Or(im.Name, info.get("title").text(), "openapi")
	s := NewServer(name, cmp.Or(info.get("version").text(), "0"), &ServerOptions{Logger: im.Logger})
	var skipped []*openapiEntry
	for _, e := range entries {
		if e.err == nil {
			e.err = im.add(s, e)
		}
		if e.err != nil {
			skipped = append(skipped, e)
		}
	}
	if skipped != nil && len(skipped) == len(entries) {
		return nil, fmt.Errorf("no operation can be imported: %s: %w", skipped[0], skipped[0].err)
	}
	for _, e := range skipped {
		im.Logger.Warn("openapi: operation skipped", "operation", e.String(), "reason", e.err)
	}
	if webhooks := im.document.get("webhooks").all(); len(webhooks) > 0 {
		im.Logger.Info("openapi: webhooks are left out, since the API sends them", "count", len(webhooks))
	}
	return s, nil
}

// readDocument parses the document and finds its version.
func (im *openapiImport) readDocument(document []byte) error {
	limit := positiveOr(im.MaxDocumentBytes, 128<<20)
	im.room = limit
	f := im.parse("", document)
	im.document = f.root

	version := cmp.Or(im.document.get("swagger"), im.document.get("openapi"))
	major, rest, _ := strings.Cut(version.text(), ".")
	minor, _, _ := strings.Cut(rest, ".")
	switch {
	case major == "2":
		im.version = "2.0"
	case minor == "" || minor == "0":
		im.version = "3.0"
	case minor == "1":
		im.version = "3.1"
	default:
		im.version = "3.2"
	}

	commented := bytes.HasPrefix(bytes.TrimLeft(document, "\uFEFF \t\r\n"), []byte("/"))
	switch {
	case errors.Is(f.err, errOpenAPITooLarge):
		return fmt.Errorf("%w, which is %d", f.err, limit)
	case version == nil && commented:
		return errors.New("the document begins with a comment, which JSON does not allow")
	case f.err != nil:
		return fmt.Errorf("cannot read this as an OpenAPI document: %w", f.err)
	case version == nil:
		return errors.New(`this is not an OpenAPI document: it has no "openapi" or "swagger" field`)
	case major != "2" && major != "3":
		return fmt.Errorf("version %.40s is not supported, only Swagger 2.0 and OpenAPI 3.0 to 3.2", version.json)
	}
	return nil
}

// configure checks the options and applies their defaults. Its errors quote no
// URL or header value, since those may hold credentials.
func (im *openapiImport) configure() (err error) {
	im.Logger = cmp.Or(im.Logger, slog.Default())
	im.MaxResponseBytes = positiveOr(im.MaxResponseBytes, 8<<20)
	im.StreamTimeout = positiveOr(im.StreamTimeout, 30*time.Second)
	im.HTTPClient = withinOrigin(*cmp.Or(im.HTTPClient, http.DefaultClient), false)
	if im.BaseURL != "" && !openapiIsHTTP(im.BaseURL) {
		return errors.New("OpenAPIOptions.BaseURL is not an absolute http or https URL")
	}
	im.source, err = url.Parse(im.DocumentURL)
	if err != nil {
		return errors.New("OpenAPIOptions.DocumentURL is not a URL")
	}

	// Note where credentials go, so that no argument goes there.
	im.keys = map[string]bool{}
	header := http.Header{}
	for name, values := range im.Header {
		if !isToken(name) || strings.ContainsFunc(strings.Join(values, ""), openapiIsControl) {
			return fmt.Errorf("OpenAPIOptions.Header: %q has a character that is not allowed in its name or value, such as a line break", name)
		}
		for _, value := range values {
			header.Add(name, value)
			im.keys[openapiPlace("header", name)] = true
		}
	}
	im.Header = header
	for _, cookie := range (&http.Request{Header: header}).Cookies() {
		im.keys[openapiPlace("cookie", cookie.Name)] = true
	}

	// Prepare may fill any place that a security scheme names. A variable of the
	// path is no such place, since there is no request without it.
	schemes := cmp.Or(im.document.get("components").get("securitySchemes"), im.document.get("securityDefinitions"))
	for _, scheme := range schemes.all() {
		scheme, _ = scheme.resolve()
		if im.Prepare != nil && scheme.get("type").is("apiKey") && !scheme.get("in").is("path") {
			im.keys[openapiPlace(scheme.get("in").text(), scheme.get("name").text())] = true
		}
	}
	return nil
}

func openapiIsHTTP(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

func openapiIsControl(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7f }

// openapiIsMethod reports whether a path item has a field for the method.
func openapiIsMethod(method string) bool {
	return slices.Contains([]string{"GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE", "QUERY"}, method)
}

// entries lists the operations, and each unreadable path item as one.
func (im *openapiImport) entries() (entries []*openapiEntry) {
	for _, path := range im.document.get("paths").all() {
		if strings.HasPrefix(path.key, "x-") {
			continue
		}
		item, err := path.resolve()
		if err != nil {
			entries = append(entries, &openapiEntry{path: path.key, err: err})
			continue
		}
		add := func(method string, operation *openapiNode) {
			im.spend(openapiPartBytes + len(method) + len(path.key))
			node, err := operation.resolve()
			entries = append(entries, &openapiEntry{method: method, path: path.key, item: item, node: node, err: err})
		}
		for _, n := range item.all() {
			if method := strings.ToUpper(n.key); openapiIsMethod(method) {
				add(method, n)
			}
		}
		for _, n := range item.get("additionalOperations").all() {
			if openapiIsMethod(strings.ToUpper(n.key)) {
				err := errors.New("additionalOperations may not hold a method that has a field of its own")
				entries = append(entries, &openapiEntry{path: path.key, err: err})
			} else {
				add(n.key, n) // in the case in which it is to be sent
			}
		}
	}
	return entries
}

// applyRoutes gives each entry the first rule that matches it, and then its name.
func (im *openapiImport) applyRoutes(entries []*openapiEntry) error {
	matched := map[*openapiEntry]bool{}
	named := map[string]*openapiEntry{}
	for i, route := range im.Routes {
		pattern, err := route.compile(entries)
		if err != nil {
			return fmt.Errorf("OpenAPIOptions.Routes[%d]: %w", i, err)
		}
		before := len(matched)
		for _, e := range entries {
			if matched[e] || !route.matchesMethod(e) || !pattern.MatchString(e.path) {
				continue
			}
			matched[e] = true
			e.route = route
			if route.Name == "" || route.Exclude {
				continue
			}
			if owner := named[route.Name]; owner != nil {
				return &NameCollisionError{Kind: KindTool, Name: route.Name, Owner: owner.String(), Newcomer: e.String()}
			}
			named[route.Name] = e
		}
		if len(matched) == before {
			im.Logger.Warn("openapi: route applies to no operation", "path", route.Path, "method", route.Method)
		}
	}
	openapiNameEntries(entries, named)
	return nil
}

func (r OpenAPIRoute) matchesMethod(e *openapiEntry) bool {
	return r.Method == "" || strings.EqualFold(r.Method, e.method)
}

// compile checks a route and returns the pattern of its path.
func (r OpenAPIRoute) compile(entries []*openapiEntry) (*regexp.Regexp, error) {
	known := openapiIsMethod(strings.ToUpper(r.Method)) || slices.ContainsFunc(entries, r.matchesMethod)
	switch {
	case !known:
		return nil, fmt.Errorf("%q is not an HTTP method", r.Method)
	case openapiName(r.Name, ".-") != r.Name:
		return nil, fmt.Errorf("the name %q is not up to 64 letters and digits with _, . or - between them", r.Name)
	case r.BaseURL != "" && !openapiIsHTTP(r.BaseURL):
		return nil, errors.New("its base URL is not an absolute http or https URL")
	}
	return regexp.Compile(r.Path)
}

// openapiNameEntries gives each entry its name, of which routes have given some.
// Operations that would share a name all get a hash, so that no order or
// exclusion moves a name among them. One of additionalOperations gives way to
// the others.
func openapiNameEntries(entries []*openapiEntry, given map[string]*openapiEntry) {
	uses := map[string]int{}
	regularUses := map[string]int{}
	for _, e := range entries {
		e.name = cmp.Or(openapiName(e.node.get("operationId").text(), ""), openapiName(strings.ToLower(e.method)+" "+e.path, ""))
		uses[e.name]++
		if e.node == nil || openapiIsMethod(e.method) {
			regularUses[e.name]++
		}
	}
	for _, e := range entries {
		e.twin = regularUses[e.name] > 1 || (uses[e.name] > 1 && !openapiIsMethod(e.method))
		if e.twin || given[e.name] != nil {
			e.name = openapiHashed(e.name, e.String())
		}
		e.name = cmp.Or(e.route.Name, e.name)
	}
}

// openapiDescribeEntries gives each entry its description. Those that a model
// could not tell apart by name or by text end with their method and path.
func openapiDescribeEntries(entries []*openapiEntry) {
	uses := map[string]int{}
	for _, e := range entries {
		summary := strings.TrimSpace(e.node.get("summary").text())
		details := strings.TrimSpace(e.node.get("description").text())
		if strings.HasPrefix(details, summary) {
			summary = ""
		}
		e.description = strings.TrimSpace(summary + "\n\n" + details)
		if e.description == "" {
			e.description = cmp.Or(e.item.get("summary").text(), e.item.get("description").text())
		}
		uses[e.description]++
	}
	for _, e := range entries {
		if e.description == "" {
			e.description = e.String()
		} else if e.twin || uses[e.description] > 1 {
			e.description += "\n\n" + e.String()
		}
		if e.node.get("deprecated").is("true") {
			e.description = "Deprecated. " + e.description
		}
		e.description = cmp.Or(e.route.Description, e.description)
	}
}

// openapiName replaces each run of characters other than letters, digits, _
// and those in also by _, trims the ends and shortens the result to 64.
func openapiName(text, also string) string {
	words := strings.FieldsFunc(text, func(r rune) bool {
		letter := 'a' <= r|0x20 && r|0x20 <= 'z'
		digit := '0' <= r && r <= '9'
		return !letter && !digit && r != '_' && !strings.ContainsRune(also, r)
	})
	name := strings.Trim(strings.Join(words, "_"), "_")
	if len(name) > 64 {
		return openapiHashed(name, text)
	}
	return name
}

func openapiHashed(name, identity string) string {
	sum := sha256.Sum256([]byte(identity))
	return fmt.Sprintf("%.55s_%x", name, sum[:4])
}

// readServer finds where the operation is served. The options' URLs have been checked.
func (r *openapiReader) readServer() {
	if r.route.BaseURL != "" {
		r.op.base, _ = url.Parse(r.route.BaseURL)
		return
	}
	common := r.document.get("servers").get("0")
	own := cmp.Or(r.node.get("servers").get("0"), r.item.get("servers").get("0"), common)
	server := openapiServerURL(own)
	if r.BaseURL != "" {
		r.op.base, _ = url.Parse(r.BaseURL)
		if r.mainServer == "" {
			r.mainServer = openapiServerURL(cmp.Or(common, own))
		}
		if strings.TrimSuffix(server, "/") != strings.TrimSuffix(r.mainServer, "/") {
			r.warn("the base URL replaces a server that some operations have for themselves; a route can give them a base URL of their own", server)
		}
		if prefix := r.document.get("basePath").text(); r.op.base.Path == "" && len(prefix) > 1 {
			r.warn("the base URL has no path, and replaces the document's basePath too", prefix)
		}
		return
	}

	base, err := r.source.Parse(server)
	hasCredentials := len(r.Header) > 0 || r.Prepare != nil
	switch {
	case err != nil || !openapiIsHTTP(base.String()) || strings.Contains(server, "{"):
		r.fail("the document gives no complete server URL, only %q: set OpenAPIOptions.BaseURL", server)
	case hasCredentials && !sameOrigin(base, r.source):
		r.fail("credentials go only to a server that you name: set OpenAPIOptions.BaseURL (the document gives %q)", server)
	}
	r.op.base = base
}

// openapiVariable matches a variable in a path or in a server's URL.
var openapiVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{[^{}]*\}`) })

// openapiServerURL returns the URL of a Server Object, with the defaults of its
// variables filled in.
func openapiServerURL(server *openapiNode) string {
	return openapiVariable().ReplaceAllStringFunc(cmp.Or(server.get("url").text(), "/"), func(variable string) string {
		value := server.get("variables").get(strings.Trim(variable, "{}")).get("default")
		if value == nil {
			return variable
		}
		return value.text()
	})
}
