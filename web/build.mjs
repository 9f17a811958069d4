// Builds dist/, which is committed and embedded in the Go binary. The same sources give the same bytes.
import { readFile, rm } from "node:fs/promises";
import { build } from "esbuild";

const common = { bundle: true, minify: true, format: "esm", target: "es2022", outdir: "dist", logLevel: "warning" };
const licence = await readFile("node_modules/@msgpack/msgpack/LICENSE", "utf8");

await rm("dist", { recursive: true, force: true });
await build({
  ...common,
  entryPoints: { buzz: "src/index.ts" },
  banner: { js: `/*! buzz, Apache-2.0. Includes @msgpack/msgpack:\n${licence.trim()}\n*/` },
});

// The demo loads the SDK's own bundle, as an app would.
const useBundle = {
  name: "use-bundle",
  setup: (plugin) => plugin.onResolve({ filter: /\/src\/index\.js$/ }, () => ({ path: "./buzz.js", external: true })),
};
await build({
  ...common,
  entryPoints: { demo: "demo/main.ts", style: "demo/style.css", index: "demo/index.html" },
  loader: { ".html": "copy" },
  plugins: [useBundle],
});

for (const source of ["main.ts", "style.css", "index.html"]) {
  await build({ ...common, entryPoints: { console: `console/${source}` }, loader: { ".html": "copy" } });
}
