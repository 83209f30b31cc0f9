// Reports child processes, and keeps the listeners in children and worker threads whose environment is replaced.
"use strict";

const childProcess = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const threads = require("node:worker_threads");
const { attribution } = require("./calls.cjs");
const { guard, tell } = require("./connection.cjs");
const { ENTRY, childEnvironment } = require("./environment.cjs");

const DEFAULT_PATH = "/usr/bin:/bin";
const SHELL = /(?:^|\/)(?:ba|da|z)?sh$/;
// One program and its arguments, with nothing that could start another.
const SIMPLE_COMMAND = /^\s*(["']?)([\w./+@-]+)\1(?:[ \t][^;&|`()\n]*)?$/;

let childCount = 0;

function install() {
  // Every asynchronous function of the module, and `cluster`, ends in this method.
  const { spawn } = childProcess.ChildProcess.prototype;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    guard("follow a child process", () => {
      const pairs = (options.envPairs ?? []).map((pair) => /^(.[^=]*)=(.*)$/s.exec(pair).slice(1));
      const env = announceChild([options.file, ...options.args.slice(1)], options.cwd, Object.fromEntries(pairs));
      options.envPairs = Object.entries(env).map(([name, value]) => `${name}=${value}`);
    });
    return spawn.call(this, options);
  };
  for (const name of ["spawnSync", "execFileSync", "execSync"]) hookSynchronous(name);
  threads.Worker = new Proxy(threads.Worker, { construct: startWorker });
}

function hookSynchronous(name) {
  const run = childProcess[name];
  const takesCommand = name === "execSync";
  childProcess[name] = (file, ...rest) => {
    const hasArguments = !takesCommand && (Array.isArray(rest[0]) || rest[0] == null);
    const options = rest[hasArguments ? 1 : 0] ?? {};
    if (typeof file !== "string" || typeof options !== "object") return run(file, ...rest);
    const words = [file, ...(hasArguments ? (rest[0] ?? []) : [])];
    const shell = (typeof options.shell === "string" && options.shell) || "/bin/sh";
    const command = takesCommand || options.shell ? [shell, "-c", words.join(" ")] : words;
    const env = guard("follow a child process", () => announceChild(command, options.cwd, options.env || process.env));
    return run(file, ...(hasArguments ? [rest[0] ?? []] : []), { ...options, env: env ?? options.env });
  };
}

/** Tells agentgate of a child that is about to start, and returns the environment to give it. */
function announceChild([file, flag, script], cwd, given) {
  const env = childEnvironment(given);
  const find = (name) => findProgram(name, cwd, env.PATH ?? DEFAULT_PATH);
  const isShellLine = SHELL.test(file) && (flag === "-c" || flag === "-lc");
  const onlyCommand = isShellLine && SIMPLE_COMMAND.exec(script)?.[2];
  const onlyProgram = onlyCommand && find(onlyCommand);
  const program = onlyProgram || find(file);
  const shell = isShellLine && !onlyProgram ? { line: script, path: env.PATH ?? DEFAULT_PATH } : {};
  const { trial, tool } = attribution();
  env.AGENTGATE_SPAWN = [process.pid, threads.threadId, Date.now(), ++childCount].join("-");
  if (trial) env.AGENTGATE_TRIAL_LABEL = trial;
  else delete env.AGENTGATE_TRIAL_LABEL;
  if (program) tell({ op: "spawn", token: env.AGENTGATE_SPAWN, program, ...shell, trial, tool });
  return env;
}

/** Returns the executable that would be run, or undefined if there is none and so no child will start. */
function findProgram(file, cwd, searchPath) {
  const start = cwd instanceof URL ? require("node:url").fileURLToPath(cwd) : cwd || ".";
  const folders = file.includes("/") ? [""] : searchPath.split(path.delimiter);
  return folders.map((folder) => path.resolve(start, folder, file)).find(mayBeExecutable);
}

function mayBeExecutable(file) {
  try {
    const stats = fs.statSync(file, { throwIfNoEntry: false });
    return Boolean(stats?.isFile() && stats.mode & 0o111);
  } catch (error) {
    // The permission model may hide a program that it still lets run.
    return error.code === "ERR_ACCESS_DENIED";
  }
}

/** Node runs the preload only in threads that load a file and keep their flags. The others get `--require`. */
function startWorker(Worker, [script, given], Subclass) {
  const options = { ...given };
  const start = (changes) => Reflect.construct(Worker, [script, { ...options, ...changes }], Subclass);
  const startWith = (flags) => start({ execArgv: [...flags, "--require", ENTRY] });
  const isToolWrapper = options.workerData?.url === `${process.env.AGENTGATE_PROXY}/tools`;
  if (isToolWrapper) return start();
  if (options.env && typeof options.env === "object") options.env = childEnvironment(options.env);
  if (options.execArgv) return startWith(options.execArgv);
  if (!options.eval) return start();
  try {
    return startWith(process.execArgv);
  } catch (error) {
    if (error.code !== "ERR_WORKER_INVALID_EXEC_ARGV") throw error;
    // Node refuses a list that holds process-wide flags, such as V8's, which apply to the thread anyway.
    return startWith([]);
  }
}

module.exports = { install };
