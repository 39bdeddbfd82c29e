package mcp

// This file ranks tools for a query by BM25F: a term counts for more if few tools
// have it, and if it is in a field that is short and has a high weight. Queries and
// tools become terms by the same steps, so a term need not be a real word.

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	searchTextBytes  = 4 << 10 // how much is read of a field, or of a query
	searchQueryTerms = 64      // how many of a query's terms count
	searchNeighbours = 256     // how many terms on each side of one are compared with it
	searchMatches    = 8       // how many of those may stand for it
	searchSaturation = 1.6     // BM25's k1
	searchStopWeight = 0.2     // enough to tell "log in" from "log out"
)

// searchFields has the weight and BM25's b for each text that searchTexts returns.
var searchFields = [...]struct{ weight, lengthBias float64 }{{2, 0.5}, {1.5, 0.5}, {1, 0.2}, {0.3, 0.7}}

// searchTexts returns a tool's name, title, description and arguments.
func searchTexts(e *entry) [len(searchFields)]string {
	text := func(path ...string) string { return jsonString(jsonGet(e.def, path...)) }
	var arguments []string
	for name, schema := range jsonMembers(jsonGet(e.def, "inputSchema", "properties")) {
		arguments = append(arguments, string(name), jsonString(jsonGet(schema, "description")), string(jsonGet(schema, "enum")))
	}
	return [...]string{e.key, cmp.Or(text("title"), text("annotations", "title")), text("description"), strings.Join(arguments, " ")}
}

// A searchIndex is the terms of the tools in one listing. It does not change.
type searchIndex struct {
	listing     *listing
	frequencies map[string]map[int]float64 // weighted; by term, and by a tool's place in the listing
	terms       []string                   // sorted
}

func newSearchIndex(l *listing) *searchIndex {
	// A field's length is judged against the mean among the tools that have it.
	terms := make([][len(searchFields)][]string, len(l.entries))
	var lengths, counts [len(searchFields)]int
	for tool, e := range l.entries {
		for field, text := range searchTexts(e) {
			found := searchTerms(clipTo(text, searchTextBytes))
			if field > 0 { // in a name, every word matters
				found = slices.DeleteFunc(found, searchIsStopWord)
			}
			terms[tool][field] = found
			lengths[field] += len(found)
			counts[field] += min(len(found), 1)
		}
	}

	frequencies := map[string]map[int]float64{}
	for tool := range terms {
		for field, f := range searchFields {
			relativeLength := float64(len(terms[tool][field])) * float64(counts[field]) / float64(lengths[field])
			for _, term := range terms[tool][field] {
				if frequencies[term] == nil {
					frequencies[term] = map[int]float64{}
				}
				frequencies[term][tool] += f.weight / (1 - f.lengthBias + f.lengthBias*relativeLength)
			}
		}
	}
	return &searchIndex{l, frequencies, slices.Sorted(maps.Keys(frequencies))}
}

// rank returns the places in the listing of the tools that match a query, best first.
func (x *searchIndex) rank(query string) (found []int) {
	tools := x.listing.entries
	scores := make([]float64, len(tools))
	best := make([]float64, len(tools))
	terms := distinct(searchTerms(clipTo(query, searchTextBytes)))
	for _, term := range terms[:min(len(terms), searchQueryTerms)] {
		// A term counts once for a tool, by the best of what may stand for it.
		clear(best)
		for _, match := range x.matches(term) {
			// A rare form of a common word is no more telling than the word.
			have := float64(max(len(x.frequencies[match]), len(x.frequencies[term])))
			weight := searchLikeness(term, match) * math.Log(1+(float64(len(tools))-have+0.5)/(have+0.5))
			for tool, frequency := range x.frequencies[match] {
				score := max(best[tool], weight*frequency/(frequency+searchSaturation))
				scores[tool] += score - best[tool]
				best[tool] = score
			}
		}
	}

	for tool, e := range tools {
		if e.key == query {
			scores[tool] = math.Inf(1)
		}
		if scores[tool] > 0 {
			found = append(found, tool)
		}
	}
	slices.SortFunc(found, func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), a-b) })
	return found
}

// matches returns the terms that are most like term, which sort close to it.
func (x *searchIndex) matches(term string) []string {
	at, _ := slices.BinarySearch(x.terms, term)
	near := slices.Clone(x.terms[max(0, at-searchNeighbours):min(len(x.terms), at+searchNeighbours)])
	matches := slices.DeleteFunc(near, func(other string) bool { return searchLikeness(term, other) == 0 })
	slices.SortStableFunc(matches, func(a, b string) int { return cmp.Compare(searchLikeness(term, b), searchLikeness(term, a)) })
	return matches[:min(len(matches), searchMatches)]
}

// searchLikeness is 1 for equal terms that are no stop words. It is less if one begins
// the other, as "repo" does "repository", or if only their endings differ.
func searchLikeness(a, b string) float64 {
	switch {
	case a == b && searchIsStopWord(a):
		return searchStopWeight
	case a == b:
		return 1
	}
	shared := 0
	for shared < min(len(a), len(b)) && a[shared] == b[shared] {
		shared++
	}
	common := utf8.RuneCountInString(strings.ToValidUTF8(a[:shared], ""))
	lengthA, lengthB := utf8.RuneCountInString(a), utf8.RuneCountInString(b)
	begins := common >= 3 && common == min(lengthA, lengthB)
	inflects := common >= 5 && common >= min(lengthA, lengthB)-2
	if (!begins && !inflects) || searchIsStopWord(a) || searchIsStopWord(b) {
		return 0
	}
	// A long start in common is seldom chance.
	return min(0.8, 0.1*float64(common-2)+0.5*float64(common)/float64(max(lengthA, lengthB)))
}

// searchStopWords say little of what a tool does.
var searchStopWords = searchTerms(`a about also am an and any are as at be been both but
	by can could do does each for from give had has have help how i if in into is it its just know like m me more most
	my need of on or other our out over please provide s should so some such t tell than that the their then there
	these they this those through to up us very want was we what when where whether which while who why will with
	within would you your`)

func searchIsStopWord(term string) bool { return slices.Contains(searchStopWords, term) }

// searchIsUnspaced reports whether r is of a script in which spaces do not set each word apart.
func searchIsUnspaced(r rune) bool {
	return r > unicode.MaxLatin1 &&
		unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar)
}

// searchTerms returns the terms of text, with repeats.
func searchTerms(text string) (terms []string) {
	separates := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r) }
	for word := range strings.FieldsFuncSeq(text, separates) {
		letters := []rune(word)
		start := 0
		for i := 1; i < len(letters); i++ {
			if searchIsUnspaced(letters[i-1]) && searchIsUnspaced(letters[i]) {
				terms = append(terms, string(letters[i-1:i+1])) // any pair may be a word
			}
			if searchSplits(letters, i) {
				terms = append(terms, searchStem(string(letters[start:i])))
				start = i
			}
		}
		terms = append(terms, searchStem(string(letters[start:])))
		if start > 0 { // "GitHub" is also written "github"
			terms = append(terms, searchStem(word))
		}
	}
	return terms
}

// searchSplits reports whether a new part of a word begins at letters[i].
// "getHTTPStatus2" has four parts, and "URLs" has one.
func searchSplits(letters []rune, i int) bool {
	before, here := letters[i-1], letters[i]
	endsAcronym := i+2 < len(letters) && unicode.IsLower(letters[i+1]) && unicode.IsLower(letters[i+2])
	byCase := unicode.IsUpper(here) && (unicode.IsLower(before) || endsAcronym)
	return byCase || unicode.IsDigit(before) != unicode.IsDigit(here) || searchIsUnspaced(before) || searchIsUnspaced(here)
}

// searchStem puts a word in lower case and takes off its English endings, so that
// "Copies", "copied" and "copy" are one term.
func searchStem(word string) string {
	word = strings.ToLower(word)
	if len(word) > 3 && !strings.HasSuffix(word, "ss") && !strings.HasSuffix(word, "us") {
		word = strings.TrimSuffix(word, "s")
	}
	for _, ending := range [...]string{"ly", "ing", "ed", "er", "ment", "al", "ion", "e", "iv", "at", "i", "y"} {
		stem, found := strings.CutSuffix(word, ending)
		inflection := ending == "ing" || ending == "ed" || len(ending) == 1
		if found && (len(stem) >= 5 || (inflection && len(stem) >= 3)) { // a "comment" is no kind of "com"
			word = stem
		}
	}
	return word
}
