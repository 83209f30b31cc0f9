// Imports the user's module, which may be TypeScript, and the packages that it uses.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const TYPESCRIPT = /\.(?:[cm]?ts|tsx)$/;
// These are what Node raises for types, path aliases and imports without an extension.
const NEEDS_LOADER = /^ERR_(?:UNKNOWN_FILE_EXTENSION|MODULE_NOT_FOUND|UNSUPPORTED_|INVALID_TYPESCRIPT)/;

/** Returns the path that `require` would load for the package from this file, or undefined if there is none. */
export function findPackage(name, file) {
  try {
    return createRequire(file).resolve(name);
  } catch (error) {
    if (error.code !== "MODULE_NOT_FOUND") throw error;
  }
}

/**
 * Returns a package that has two builds, in the build that the user's code has loaded, since each has its own
 * classes and settings. `path` is its CommonJS entry, and `esmName` names the ES entry beside that.
 */
export async function importSameBuild(path, esmName) {
  return createRequire(path).cache[path]?.exports ?? import(pathToFileURL(join(dirname(path), esmName)));
}

/** Returns the module at this absolute path. TypeScript is loaded by the project's own tsx, if it has one. */
export async function importModule(file) {
  const isTypeScript = TYPESCRIPT.test(file) && existsSync(file) && !process.versions.bun;
  const tsx = isTypeScript && findPackage("tsx", file);
  if (tsx) await registerTsx(tsx, file);
  try {
    return await import(pathToFileURL(file));
  } catch (error) {
    if (!isTypeScript || tsx || !(error instanceof SyntaxError || NEEDS_LOADER.test(error?.code))) throw error;
    throw new Error(`TypeScript needs tsx in the project. Run \`npm install --save-dev tsx\`. (${error.message})`);
  }
}

/** Left alone, tsx looks for tsconfig.json from the working folder, which need not be in the agent's package. */
async function registerTsx(tsx, file) {
  const tsconfig = !process.env.TSX_TSCONFIG_PATH && findTsconfig(dirname(file));
  if (tsconfig) process.env.TSX_TSCONFIG_PATH = tsconfig;
  await import(pathToFileURL(tsx));
  if (tsconfig) delete process.env.TSX_TSCONFIG_PATH;
}

function findTsconfig(folder) {
  const path = join(folder, "tsconfig.json");
  if (existsSync(path)) return path;
  return dirname(folder) === folder ? undefined : findTsconfig(dirname(folder));
}
