// Makes JavaScript test runners report their tests to $HEARTBEAT_REPORTS, however they are started.
// NODE_OPTIONS loads this file into every node process. It only observes: a runner keeps its own arguments
// and reporters. proof/formats/report_files.py reads the report.
//
// The one exception is $HEARTBEAT_ONLY_TESTS. Jest, Vitest, Mocha and `node --test` then get the arguments that
// select those tests.
'use strict';

const fs = require('fs');
const Module = require('module');
const path = require('path');

const VARIABLE = 'HEARTBEAT_REPORTS';
const SELECTION = 'HEARTBEAT_ONLY_TESTS';
const OPTION = `--require ${JSON.stringify(__filename)}`;
const folder = process.env[VARIABLE];
const cwd = folder && attempt(() => process.cwd());
// Tests may replace these functions.
const { openSync, writeSync } = fs;
const { stringify } = JSON;

// Runs a part of this file. A version of a runner that it does not fit must not fail the tests.
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

// Calls `observe` before each call of a method, with the same `this` and arguments.
function before(owner, method, observe) {
  const original = owner[method];
  owner[method] = function (...args) {
    attempt(() => observe.apply(this, args));
    return original.apply(this, args);
  };
}

const fromPairs = (pairs) => Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)));
const toPairs = (env) => Object.entries(env).map((pair) => pair.join('='));

function hideFromChildren(env) {
  delete env[VARIABLE];
  const options = (env.NODE_OPTIONS || '').replace(OPTION, '').trim();
  if (options) env.NODE_OPTIONS = options;
  else delete env.NODE_OPTIONS;
}

// Only the first runner in a process reports, and none that its tests start.
let reportingRunner;
function claim(runner) {
  reportingRunner = reportingRunner || runner;
  hideFromChildren(process.env);
  return reportingRunner === runner;
}

// Creates the report, so that a crash leaves a sign. At exit, `read` gives the tests and whether all ran.
function report(runner, read) {
  const file = openSync(path.join(folder, `${runner}-${process.hrtime.bigint()}-${process.pid}.tests`), 'a');
  const writesItsOwn = [...process.argv, ...process.execArgv, process.env.NODE_OPTIONS].join().includes(folder);
  writeSync(file, `${stringify({ context: [cwd, ...process.argv].join(' ') })}\n`);
  const write = () => {
    const { tests, complete } = read();
    for (const line of [...(writesItsOwn ? [] : tests), { complete: Boolean(complete) }]) {
      writeSync(file, `${stringify(line)}\n`);
    }
  };
  process.prependOnceListener('exit', () => attempt(write));
}

// For runners whose names have no path. It tells the packages of a workspace apart.
const inFolder = (name) => `${cwd}::${name}`;

// Jest passes each file's result to `addResult` of @jest/test-result.
function watchJest(exported) {
  if (!claim('jest')) return exported;
  const runs = new Set();
  const read = () => ({
    tests: [...runs].flatMap((run) => run.testResults.flatMap(jestTests)),
    complete: [...runs].every((run) => run.testResults.length >= run.numTotalTestSuites),
  });
  const watched = Object.defineProperty({ ...exported }, '__esModule', { value: true });
  before(watched, 'addResult', (run) => {
    if (!runs.size) report('jest', read);
    runs.add(run);
  });
  return watched;
}

function jestTests(file) {
  if (file.testExecError && !file.testResults.length) return [{ name: file.testFilePath, result: 'unloaded' }];
  return file.testResults.map(({ fullName, status }) => ({
    name: `${file.testFilePath}::${fullName}`,
    result: ['passed', 'failed'].includes(status) ? status : 'skipped',
  }));
}

function watchMocha(exported) {
  const results = new Map();
  let runner;
  let hasEnded = false;
  const read = () => {
    const tests = [...results.values()];
    const hasFailed = tests.some(({ result }) => result === 'failed' || result === 'unloaded');
    const bails = runner.suite._bail || runner._abort;
    const hasBailed = bails && hasFailed && !(runner.total && tests.length >= runner.total);
    return { tests, complete: hasEnded && !hasBailed };
  };
  before((exported.Runner || exported).prototype, 'emit', function (event, test) {
    if (event === 'start' && !runner && claim('mocha') && !process.env.MOCHA_WORKER_ID) {
      runner = this;
      report('mocha', read);
    }
    if (this !== runner) return;
    hasEnded = hasEnded || event === 'end';
    let result = { pass: 'passed', fail: 'failed', pending: 'skipped' }[event];
    if (!result || /^"after (all|each)" hook|^Uncaught error outside test suite/.test(test.title)) return;
    if (/^"before (all|each)" hook/.test(test.title)) result = 'unloaded';
    results.set(test, { name: inFolder([test.parent.fullTitle(), test.title].filter(Boolean).join('::')), result });
  });
}

function watchTape(Results) {
  const tests = new Map();
  const parents = new Map();
  const read = () => ({
    tests: [...tests].filter(([, entry]) => entry.result).map(([test, { name, result }]) => ({
      name: inFolder(name),
      result: test.ended ? result : 'failed',
    })),
    complete: [...tests.keys()].every((test) => test.ended),
  });
  let harness;
  before(Results.prototype, '_watch', function (test) {
    if (!harness && claim('tape')) {
      harness = this;
      report('tape', read);
    }
    if (this !== harness) return;
    const entry = { name: [parents.get(test), test.name].filter(Boolean).join(' > ') };
    tests.set(test, entry);
    test.prependListener('test', (child) => parents.set(child, entry.name));
    test.on('prerun', () => (entry.result = test._skip || test._todo ? 'skipped' : 'passed'));
    test.on('result', (assertion) => {
      if (assertion.ok === false && !assertion.todo && !assertion.skip) entry.result = 'failed';
    });
  });
}

// Every result of node:test is an event of its TestsStream.
function watchNodeTest() {
  if (reportingRunner || !claim('node')) return;
  const tests = [];
  const names = [];
  const filesWithTests = new Set();
  let stream;
  let hasEnded = false;
  let hasCrashed = false;
  before(require('stream').Readable.prototype, 'emit', function (event, data) {
    if (!stream && this.constructor.name === 'TestsStream') {
      stream = this;
      report('node', () => ({ tests, complete: hasEnded && !hasCrashed }));
    }
    if (this !== stream) return;
    if (event === 'test:plan' && data.nesting === 0) hasEnded = true;
    if (event === 'test:start') names[data.nesting] = data.name;
    if (event !== 'test:pass' && event !== 'test:fail') return;
    const result = event === 'test:pass' ? 'passed' : 'failed';
    const file = path.resolve(cwd, data.name);
    if (data.nesting > 0 || file !== data.file) {
      filesWithTests.add(data.file);
      const name = inFolder([...names.slice(0, data.nesting), data.name].join(' > '));
      tests.push({ name, result: data.skip || data.todo ? 'skipped' : result });
    } else if (result === 'failed') {
      // Node reports a file as a test if the file crashes or has no tests.
      hasCrashed = hasCrashed || filesWithTests.has(file);
      tests.push({ name: file, result: 'unloaded' });
    } else if (!fs.readFileSync(file, 'utf8').includes('node:test')) {
      tests.push({ name: file, result }); // a script of bare assertions
    }
  });
}

// Vitest hands its state to each reporter. Its modules are loaded first, so that the reporters can be watched.
function watchVitest(root) {
  let vitest;
  const watchReporters = async () => {
    const load = (name) => import(require('url').pathToFileURL(path.join(root, 'dist', name)).href);
    let exported = await load('node.js');
    if (!exported.DefaultReporter) exported = await load('reporters.js');
    for (const [name, reporter] of Object.entries(exported)) {
      if (!name.endsWith('Reporter') || !reporter.prototype || !reporter.prototype.onInit) continue;
      before(reporter.prototype, 'onInit', (context) => {
        if (!vitest) report('vitest', () => readVitest(vitest));
        vitest = vitest || context;
      });
    }
  };
  claim('vitest');
  const { runMain } = Module;
  const start = (args) => process.nextTick(() => runMain.apply(Module, args));
  Module.runMain = (...args) => void watchReporters().then(() => start(args), () => start(args));
}

function readVitest({ state, config }) {
  const tests = [];
  let complete = true;
  const visit = (task, name, separator) => {
    const { state: outcome, errors = [] } = task.result || {};
    if (task.tasks) {
      if (outcome === 'fail' && errors.length) tests.push({ name, result: 'unloaded' });
      for (const child of task.tasks) visit(child, name + separator + child.name, ' > ');
    } else {
      tests.push({ name, result: { pass: 'passed', fail: 'failed' }[outcome] || 'skipped' });
    }
  };
  for (const file of state.getFiles()) {
    if (!file.result || ['run', 'queued'].includes(file.result.state)) complete = false;
    visit(file, file.filepath, '::');
  }
  const failures = tests.filter(({ result }) => result === 'failed').length;
  return { tests, complete: complete && !(config.bail && failures >= config.bail) };
}

// Ava runs each file in a thread or a process, which sends a message for each test.
function watchAva() {
  const files = [];
  const read = () => {
    const tests = files.flatMap(({ file, results, hasError }) => [
      ...[...results].filter(([, result]) => result).map(([title, result]) => ({ name: `${file}::${title}`, result })),
      ...(hasError && ![...results.values()].some(Boolean) ? [{ name: file, result: 'unloaded' }] : []),
    ]);
    const hasBailed = files[0].failFast && tests.some(({ result }) => result === 'failed');
    return { tests, complete: !hasBailed && files.every(({ results }) => [...results.values()].every(Boolean)) };
  };
  const watchWorker = (worker, { file, failFast }) => {
    if (!files.length) report('ava', read);
    const entry = { file: path.resolve(cwd, file), failFast, results: new Map() };
    files.push(entry);
    before(worker, 'emit', (event, message) => {
      if (event !== 'message') return;
      const { type, title, skip, todo, knownFailing } = message.ava;
      if (type === 'selected-test') entry.results.set(title, skip || todo ? 'skipped' : undefined);
      if (type === 'test-passed') entry.results.set(title, knownFailing ? 'skipped' : 'passed');
      if (type === 'test-failed') entry.results.set(title, 'failed');
      if (['uncaught-exception', 'internal-error', 'hook-failed'].includes(type)) entry.hasError = true;
    });
  };
  claim('ava');
  const threads = require('worker_threads');
  threads.Worker = class Worker extends threads.Worker {
    constructor(script, settings) {
      super(script, settings);
      attempt(() => settings.workerData.options.file && watchWorker(this, settings.workerData.options));
    }
  };
  Module.syncBuiltinESMExports();
  before(require('child_process').ChildProcess.prototype, 'spawn', function () {
    const watchSend = () => before(this, 'send', ({ ava }) => ava.type === 'options' && watchWorker(this, ava.options));
    process.nextTick(() => this.send && watchSend());
  });
}

// Tap runs each file in a process, which prints TAP. It may first start itself again, to measure coverage.
function watchTap() {
  const files = [];
  const read = () => ({
    tests: files.map(({ name, child, chunks }) => ({
      name,
      result: child.exitCode === 0 ? 'passed' : 'failed',
      tap: Buffer.concat(chunks).toString(),
    })),
    complete: files.every(({ child }) => child.exitCode !== null),
  });
  const { prototype } = require('child_process').ChildProcess;
  const { spawn } = prototype;
  prototype.spawn = function (options) {
    const pairs = options.envPairs || [];
    if (!pairs.some((pair) => pair.startsWith('TAP_CHILD_ID='))) return spawn.call(this, options);
    const env = fromPairs(pairs);
    hideFromChildren(env);
    const started = spawn.call(this, { ...options, envPairs: toPairs(env) });
    attempt(() => {
      const paths = options.args.map((argument) => path.resolve(options.cwd || cwd, argument));
      const name = paths.filter((file) => fs.existsSync(file) && fs.statSync(file).isFile()).pop();
      const chunks = [];
      before(this.stdout, 'push', (chunk) => chunk && chunks.push(Buffer.from(chunk)));
      if (!files.length) report('tap', read);
      files.push({ name: name || paths[0], child: this, chunks });
    });
    return started;
  };
}

// A script may replace NODE_OPTIONS. This file is then added again: here for a child's environment, and by
// heartbeat-bin/node for an assignment in a shell command.
function stayInChildren() {
  before(require('child_process').ChildProcess.prototype, 'spawn', (options) => {
    const env = fromPairs(options.envPairs);
    if (!env[VARIABLE]) return;
    const given = env.NODE_OPTIONS || '';
    if (!given.includes(OPTION)) env.NODE_OPTIONS = `${OPTION} ${given}`.trim();
    if (options.args.some((argument) => argument.includes('NODE_OPTIONS='))) {
      env.PATH = `${path.join(__dirname, 'heartbeat-bin')}:${env.PATH}`;
    }
    options.envPairs = toPairs(env);
  });
}

function watchLibraries() {
  const load = Module._load;
  const seen = new WeakMap();
  Module._load = function (request, parent, ...rest) {
    const exported = load.call(this, request, parent, ...rest);
    const watch = attempt(() => watcherFor(request, (parent && parent.filename) || ''));
    if (!watch) return exported;
    if (!seen.has(exported)) seen.set(exported, attempt(() => watch(exported)) || exported);
    return seen.get(exported);
  };
}

function watcherFor(request, importer) {
  if (request === '@jest/test-result') return watchJest;
  if (request === 'node:test') return watchNodeTest;
  if (/^\.\/runner(\.c?js)?$/.test(request) && /\/mocha\/lib\/mocha\.c?js$/.test(importer)) return watchMocha;
  if (request === './lib/results' && importer.endsWith('/tape/index.js')) return watchTape;
  return undefined;
}

const escaped = (text) => text.replace(/[\\^$.|?*+()[\]{}/]/g, '\\$&');
const titlePattern = (titles) => `(^|[ :>])(${titles.map(escaped).join('|')})($| )`;

// Returns a test's file, if its name has one in this folder, and the titles of its suites and itself.
function parseName(name) {
  const parts = name.replace(/ #\d+$/, '').split('::');
  const index = parts.findIndex((part) => /\.[cm]?[jt]sx?$/.test(part));
  // The path starts at the project, and the runner may be in a package of it.
  const folders = index < 0 ? [] : parts[index].split('/');
  const paths = folders.map((_, start) => path.join(cwd, ...folders.slice(start)));
  return { file: paths.find(fs.existsSync), titles: parts.at(-1).split(' > '), isFile: index === parts.length - 1 };
}

// Adds to a runner's arguments, unless they have a filter already.
function selectTests(script) {
  const tests = process.env[SELECTION].split('\n').map(parseName);
  const isFiltered = /^(--$|-[tgf]$|--(test-?name-?pattern|f?grep)\b)/i;
  if ([...process.execArgv, ...process.argv].some((argument) => isFiltered.test(argument))) return;
  const [, runner] = /\/node_modules\/(jest|vitest|mocha)(-cli)?\/(bin\/|vitest\.mjs)/.exec(script) || [];
  const titled = (some, position) => titlePattern(some.map(({ titles }) => titles.at(position)));
  const inFiles = tests.filter(({ file }) => file);
  if (process.execArgv.includes('--test')) {
    // Node starts each file with these options. It runs a subtest only if its outermost test matches.
    process.execArgv.push(`--test-name-pattern=${titled(tests, 0)}`);
  } else if (runner === 'mocha') {
    process.argv.push(`--grep=${titled(tests, -1)}`);
  } else if (runner && inFiles.length) {
    // Of a file that did not load, all tests must run.
    const pattern = inFiles.some(({ isFile }) => isFile) ? '.' : titled(inFiles, -1);
    const files = inFiles.map(({ file }) => (runner === 'jest' ? escaped(file) : file));
    process.argv.push(`--testNamePattern=${pattern}`, ...new Set(files));
  }
}

function main() {
  const script = attempt(() => fs.realpathSync(process.argv[1])) || '';
  if (process.env[SELECTION]) attempt(() => selectTests(script));
  const [, root, name] = /^(.*\/node_modules\/(vitest|ava|tap|@tapjs\/run))\/(?!node_modules)/.exec(script) || [];
  stayInChildren();
  if (process.execArgv.includes('--test')) watchNodeTest();
  else if (name === 'vitest') watchVitest(root);
  else if (name === 'ava') watchAva();
  else if (name) watchTap();
  else watchLibraries();
}

if (folder && require('worker_threads').isMainThread) attempt(main);
