package feed

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func edgesIn(text string) (edges []Edge, err error) {
	_, err = ReadCSV(strings.NewReader(text), func(e Edge) error {
		edges = append(edges, e)
		return nil
	})
	return edges, err
}

const plainCSV = "follower,followee\nann,007\nzoë,ann\n"

func TestCSVAsPeopleSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"plain":             plainCSV,
		"BOM and CRLF":      "\ufeff" + strings.ReplaceAll(plainCSV, "\n", "\r\n"),
		"UTF-16 with tabs":  must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plainCSV, ",", "\t"))),
		"Excel's sep line":  "sep=;\n" + strings.ReplaceAll(plainCSV, ",", ";"),
		"title, empty rows": "Our \"follows\", May\n\n,\nFOLLOWER , Followee\n\nann , 007\n , \nzoë,ann",
		"other columns":     "since|Followee ID|follower_id|\n2020|\"007\"|ann|\n|ann|zoë|\n",
		"two files joined":  "follower,followee\nann,007\n\ufefffollower,followee\nzoë,ann\nann,ann\n",
	} {
		if got, err := edgesIn(text); err != nil || !slices.Equal(got, []Edge{{"ann", "007"}, {"zoë", "ann"}}) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
	if got, _ := edgesIn("follower,followee\nfollower1,followee1\n"); len(got) != 1 {
		t.Error("a row was taken for a header")
	}
}

func TestCSVErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "no header",
		"ann,bob\n":                            "no header",
		"follower,followee\rann,bob\r":         "carriage return",
		"follower,followed,followee\n":         "line 1: more than one column",
		"title\n" + plainCSV + "ann\n":         `line 5: the row ["ann"] needs both`,
		plainCSV + "Smith, Ann,bob\n":          "line 4: the row has 3 fields",
		plainCSV + "\"ann,bob\nbob,ann\n":      "line 4: extraneous or missing",
		plainCSV + "zo\xeb,bob\n":              "line 4: the user is not UTF-8",
		plainCSV + "ann,1.23457E+17\n":         "spreadsheet has rounded",
		plainCSV + "ann,\"bob\nbob\",ann,x\n ": "line 4: the row has 4 fields",
	} {
		if _, err := edgesIn(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: want %q, got %v", text, want, err)
		}
	}
}

func FuzzReadCSV(f *testing.F) {
	f.Add(plainCSV)
	f.Add("x\nfollowee;;follower\n\"a\";;b\n")
	f.Fuzz(func(t *testing.T, text string) {
		edges, _ := edgesIn(text)
		for _, e := range edges {
			if checkUsers(e.Follower, e.Followee) != nil || e.Follower == e.Followee {
				t.Fatalf("%q is not a follow", e)
			}
		}
	})
}
