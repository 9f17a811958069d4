// Every relative link in the manual leads to a file, and to a heading if it names one.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

const root = new URL("../../", import.meta.url);

const prose = (page: URL) => readFileSync(page, "utf8").replace(/^ *```.*?^ *```/gms, "");

/** The anchors that GitHub gives a page's headings. */
function anchors(page: URL): Set<string> {
  const found = new Set<string>();
  for (const [, heading = ""] of prose(page).matchAll(/^#+ +(.*)/gm)) {
    const words = heading.replace(/\]\(.*?\)/g, "").replace(/[^\p{L}\p{N}_ -]/gu, "");
    const slug = words.toLowerCase().replaceAll(" ", "-");
    let anchor = slug;
    for (let repeat = 1; found.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    found.add(anchor);
  }
  return found;
}

function links(page: URL): string[] {
  const text = prose(page).replace(/`[^`\n]*`/g, "");
  const targets = [...text.matchAll(/\]\(([^)\s]+)/g)].map(([, target = ""]) => target);
  return targets.filter((target) => !URL.canParse(target));
}

function resolves(target: URL): boolean {
  return existsSync(target) && (!target.hash || anchors(target).has(decodeURIComponent(target.hash.slice(1))));
}

test("the manual's links and anchors resolve", () => {
  const pages = ["", "docs/", "examples/"].flatMap((folder) =>
    readdirSync(new URL(folder, root)).flatMap((name) => (name.endsWith(".md") ? folder + name : [])),
  );
  const all = pages.flatMap((page) => links(new URL(page, root)).map((link) => ({ page, link })));
  assert.ok(all.some(({ link }) => link.includes("#")));
  const broken = all.filter(({ page, link }) => !resolves(new URL(link, new URL(page, root))));
  assert.deepEqual(
    broken.map(({ page, link }) => `${page}: ${link}`),
    [],
  );
});
