package report

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// Panel draws one series of each system: milliseconds, on a log scale, over seconds.
type Panel struct{ Series, Title string }

// The plot's geometry, in pixels.
const (
	plotWidth   = 900
	panelHeight = 270
	left, right = 70, 740
	top, bottom = 40, 230
)

// The scale runs from 10 ms over this many powers of ten.
const decades = 3.5

// colours stay apart for readers who confuse red and green.
var colours = []string{"#0072b2", "#56b4e9", "#009e73", "#d55e00", "#e69f00", "#cc79a7"}

// Plot draws panels one above another, as SVG.
func Plot(systems []string, rs Results, panels ...Panel) []byte {
	seconds := 1.0
	for _, r := range rs {
		for _, points := range r.Series {
			for _, p := range points {
				seconds = max(seconds, p.X)
			}
		}
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#333">`+"\n",
		plotWidth, panelHeight*len(panels))
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, panel := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(0 %d)"><text x="%d" y="25" font-weight="bold">%s</text>`+"\n",
			i*panelHeight, left, html.EscapeString(panel.Title))
		drawAxes(&svg, seconds)
		for j, system := range systems {
			drawLine(&svg, j, system, rs[system].Series[panel.Series], seconds)
		}
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func plotX(x, seconds float64) float64 { return left + (right-left)*x/seconds }

func plotY(millis float64) float64 {
	return bottom - (bottom-top)*min(math.Log10(max(millis/10, 1))/decades, 1)
}

func drawAxes(svg *bytes.Buffer, seconds float64) {
	for i, label := range []string{"10 ms", "100 ms", "1 s", "10 s"} {
		y := plotY(math.Pow10(i + 1))
		fmt.Fprintf(svg, `<path d="M%d %.0fH%d" stroke="#ddd"/><text x="%d" y="%.0f" text-anchor="end">%s</text>`+"\n", left, y, right, left-8, y+4, label)
	}
	for x := 0.0; x <= seconds; x += 5 * math.Ceil(seconds/50) {
		fmt.Fprintf(svg, `<text x="%.0f" y="%d" text-anchor="middle">%.0f s</text>`+"\n", plotX(x, seconds), bottom+20, x)
	}
}

func drawLine(svg *bytes.Buffer, i int, system string, points []Point, seconds float64) {
	colour := colours[i%len(colours)]
	fmt.Fprintf(svg, `<polyline fill="none" stroke="%s" stroke-width="1.6" points="`, colour)
	for _, p := range points {
		fmt.Fprintf(svg, "%.1f,%.1f ", plotX(p.X, seconds), plotY(p.Y))
	}
	y := top + 10 + 20*i
	fmt.Fprintf(svg, `"/>`+"\n"+`<path d="M%d %dh20" stroke="%s" stroke-width="3"/><text x="%d" y="%d">%s</text>`+"\n",
		right+15, y, colour, right+42, y+4, html.EscapeString(system))
}
