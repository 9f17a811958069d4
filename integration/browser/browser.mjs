// Starts headless browsers for the tests and the benchmarks.
import { accessSync, constants } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";

const puppeteer = createRequire(new URL("../../web/package.json", import.meta.url))("puppeteer-core");

const BROWSERS = {
  chromium: {
    programs: ["chromium", "chromium-browser", "google-chrome"],
    browser: "chrome",
    args: [
      "--disable-gpu",
      "--no-first-run",
      "--no-pings",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-domain-reliability",
      "--disable-sync",
      // Chromium's sandbox can't run as root.
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  },
  firefox: {
    programs: ["firefox-esr", "firefox"],
    browser: "firefox",
    // Puppeteer's own profile already turns off updates, Safe Browsing and remote settings.
    extraPrefsFirefox: {
      "app.normandy.enabled": false,
      "datareporting.healthreport.uploadEnabled": false,
      "datareporting.policy.dataSubmissionEnabled": false,
      "network.captive-portal-service.enabled": false,
      "network.connectivity-service.enabled": false,
      "network.trr.mode": 5,
      "toolkit.telemetry.enabled": false,
    },
  },
};

export const browserNames = Object.keys(BROWSERS);

/** Launches "chromium" or "firefox" from PATH with a new profile, and returns Puppeteer's Browser. */
export function launch(name) {
  const { programs, ...options } = BROWSERS[name];
  return puppeteer.launch({ ...options, executablePath: findProgram(programs), headless: true, timeout: 120_000 });
}

function findProgram(programs) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = programs.flatMap((program) => folders.map((folder) => join(folder, program))).find(isExecutable);
  if (!found) throw new Error(`none of ${programs.join(", ")} is on PATH`);
  return found;
}

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
