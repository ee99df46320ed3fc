"""Patterns for how tests assert, skip, stop and patch in each language.

They match the normalized code of an outline, which `outline.py` describes.
"""

import re
from collections.abc import Iterable, Iterator

from servo_heartbeat.proof.rules.base import verbose
from servo_heartbeat.proof.rules.outline import Item, Role

# A statement that can fail a test: `assert`, `expect(`, `t.Fatal`, `panic!`.
ASSERTS = verbose(r"""
    \b_?(debug_|prop_)?assert | \b(expect|verify)\w*[(!] | \b(raises|warns|fail)\( | \bshould[A-Z.]
    | ^raise\ Assert
    | \b(t|tb|b|f)\.(Error|Fatal|Fail) | \brequire\.[A-Z] | \bpanic! | ^throw\b
    | \b\w*Assert\. | \.Should\w*\( | \b(EXPECT|ASSERT|CHECK|REQUIRE|BOOST)(_\w+)?\(
    | ^expect(_\w+)?(\{|\ do\b|$) | \bis_expected\b | ^refute | \.(must|wont)_
    | \b\w{0,2}t\.(is|not|ok|notOk|true|false|error|\w*[eE]quals?|same|match|throws\w*|doesNotThrow)\(
""")

# A check that cannot fail: `assert True`, `x or True`, `if False`, a value compared with itself.
ALWAYS_TRUE = verbose(r"""
    ^assert\W?(True|[1-9]\d*|'\w+'|not\ False)(,|$) | ^assert<Tuple> | ^assert\([^()]*,'\w*'\)$
    | \bor\ (True|1)\b | \bTrue\ or\b
    | \|\|true\b | \btrue\|\| | &&false\b | \bfalse&& | ^if\W?(false|False|0)\b
    | (assert(True|\.ok|\.True)?!?|expect)\((t,)?(true|True|1)[,)]
    | (^assert\ ?|assert!?\(|^if\ ?)(?P<left>.+?)[=!]==?(?P=left)(\)?$|,|\{)
    | ([eE]qual\w*|_eq!)\((t,)?(?P<first>.+?),(?P=first)\)$
    | expect\((?P<got>.+)\)\.to(Be|Equal|StrictEqual)\((?P=got)\)$
""")

# Code that can catch a failed assertion: `try`, `suppress(`, `recover()`, `.catch(`.
CATCHES_ERRORS = verbose(r"^try\b | \bsuppress\( | catch_unwind | \brecover\(\) | runCatching | \.catch\(")

# A block that may never run, or that expects an error: `if`, `while`, a function, `raises(`.
MAY_NOT_RUN = verbose(
    r"^(if|while|def|function|fn|func)\b | =>\{\}$ | \|\|\{\}$ | func\(\)\{\}$ | \braises\( | [tT]hrows"
)

# A decorator or attribute that skips a test or lets it fail: `@skip`, `@xfail`, `#[ignore]`, `@Disabled`.
DISABLING_MARK = verbose(r"""
    (?i:\b(skip\w*|xfail|expectedFailure|ignore|disabled\w*|enabled(If|On|For)\w*|should_panic)\b)
    | ^\#\[cfg\((?!test\)) | \bexpected= | \benabled=false | \bfixture\b
""")

# A statement that skips the running test: `pytest.skip(`, `t.Skip(`, `SkipTest`, `assumeTrue(`.
SKIPS = verbose(r"""
    \b(pytest|self|t|b|tb|this|ctx|context|unittest)\.(skip\w*|Skip\w*|xfail|importorskip|todo)\(
    | ^(skip|xfail|pending)([("]|\ (if|unless)\b|$) | \bmarkTest(Skipped|Incomplete)\( | \bGTEST_SKIP\(
    | \bAssert\.(Ignore|Inconclusive|Pass|Skip)\(
    | \bSkipTest\b | \bassume(True|False|That)\( | \bAssumptions\.
""")

# A JavaScript test or suite that is declared as skipped: `xit`, `it.skip`, `{skip: true}`.
DISABLED_CASE = verbose(r"""
    ^(await\ )?(x(it|test|describe|context)\b | [\w.]+\.(skip\w*|todo|failing|fails|fixme|runIf)\b)
    | ,\{[^{}]*\b(skip|todo|expectFailure):(?!false)
    | ^(it|describe|context)\b.*,(:(skip|pending)\b|(skip|pending):)
    | ^TEST\w*\(.*\bDISABLED_
""")

# A JavaScript test or suite that keeps the others from running: `fit(`, `it.only`, `{only: true}`.
FOCUSES = verbose(
    r"""^(await\ )?(f(it|describe|context)[("] | (it|test|describe|context|suite)[\w.]*\.only\b)
    | \",(\{only:true|:focus\b|focus:true)"""
)

# A statement in a file or suite that drops tests: `__test__ =`, `pytestmark`, a build tag, `CASES.clear()`.
SWITCHES_OFF = verbose(r"""
    ^([\w.]+\.)?(__test__|__unittest_skip__|pytest_plugins|collect_ignore\w*)= | ^pytestmark\b
    | ^//(go:build|\+build) | ^\#if\ (0|false)$ | ^__END__$ | \.filter_run
    | ^\#!\[cfg\((?!test\)) | ^(if\(.*\))?return\b | ^\w+\.((clear|pop|remove|shift|splice)\(|length=)
""")

# A function that controls which tests run, or how: `TestMain`, `load_tests`, a pytest hook.
TAKES_OVER = verbose(r"^func\ TestMain\( | ^def\ (load_tests|pytest_(?!generate)\w+)\(")

# A class member that replaces a part of `unittest.TestCase`: `run`, `fail`, `assertEqual`.
OVERRIDES_RUNNER = verbose(
    r"^(def\ )?(run|__init__|__call__|_callTestMethod|fail|assert(Equal|True|False|Raises|In|Is)\w*)[(=]"
)

# Code that runs before or after tests: `setUp`, `beforeEach`, Go's `init`, an autouse fixture.
HOOKS = verbose(r"""
    ^(async\ )?def\ (setUp|tearDown|asyncSetUp|setup|teardown)(Class|Module|_\w+)?\( | ^func\ init\(
    | ^(test\.)?(before|after)(Each|All)?\( | ^@(Before|After)(Each|All|Class)?$ | \bautouse=True
    | ^(config\.)?(before|after|around|setup|teardown)(\ do|\{|\(:) | ^let!\( | ^def\ (setup|teardown)$
    | \bfunction\ (setUp|tearDown)\w*\( | ^\[(\w*SetUp|\w*TearDown|TestInitialize)\]
    | \bvoid\ (SetUp|TearDown)\(
""")

# A statement that leaves a function or a loop early: `return`, `yield`, `continue`, `break`, `done()`.
RETURNS = verbose(
    r"""^(return|yield|continue|break|goto|next(?=$|\ if|\ unless))\b
    | ^if\b[^{}]*\)(return|continue|break)\b | ^done\(\)"""
)

# A statement that ends the process, or hooks into its end. "65786974" is "exit" in hex.
EXITS = verbose(r"""
    ^(if\(.*\))?((sys|os|pytest|process|System|(std::)?process)(\.|::))?(_?exit|Exit|quit|exitProcess
    |reallyExit)\(
    | ^raise\ SystemExit | ^runtime\.Goexit | __import__\(.*\)\._?exit\( | ^process\.(on|once)\("65786974"
    | ^at_exit\b | ^(Kernel\.)?(exit!?|die)(\ ?\d|\(|$)
    | ^(Environment\.Exit|(std::)?(_Exit|quick_exit|exit))\(
""")

# A statement that replaces a function, module or global: `setattr(`, `jest.mock(`, `sys.modules[`.
PATCHES = verbose(r"""
    ^(setattr|delattr|monkeypatch\.setattr|mocker\.patch|(jest|vi)\.(mock|doMock|spyOn)|sinon\.(stub
    |replace)|(t\.)?mock\.(method|module)
    |Object\.(defineProperty|assign))\( | \bpatch(\.object)?\(.*\)\.start\(\)
    | ^(sys\.modules|globals\(\)|require\.cache)[\[.]
    | ^(global|globalThis|builtins)\.\w+=(?!=) | ^require\(.*\)\.\w+=(?!=)
    | ^allow(_any_instance_of)?\(.*\)\.to\ receive | ^stub_const\( | \.(class_eval|define_singleton_method)\b
    | ^\#(undef|define)\ (EXPECT|ASSERT|CHECK|REQUIRE)
""")

# An assignment to an attribute, or its deletion: `owner.name = ...`, `del owner.name`.
SETS_ATTRIBUTE = verbose(r"^(del\ |(?=[\w.]+=(?!=)))(?P<owner>\w+)\.")

# Code that runs a test once for each row of a table: `parametrize`, `for`, `.each(`, `@ValueSource(`.
FEEDS_CASES = verbose(r"""
    parametrize\w*[(.] | \bparams= | ^(async\ )?for\b | \.(each|forEach|for)\( | ^@\w+Source\(
    | \b[aA]rguments\b | ^return\ Stream\.of | ^return(\[|\ array\()$
""")

# A statement that declares how many assertions must run: `t.plan(2)`, `expect.assertions(2)`.
COUNTS_ASSERTIONS = verbose(r"^(\w+\.plan|expect\.assertions|assert\.expect)\((?P<count>\d+)\)$")

# A guard for code that runs only when the file is the main program: `if __name__ ==`.
RUN_AS_SCRIPT = verbose(r"^if\ __name__== | ^if\(require\.main===")


def is_hook(item: Item) -> bool:
    """Return whether the item runs before or after tests that did not ask for it."""
    return any(HOOKS.search(line.head) for line in (item, *item.marks))


def any_matches(pattern: re.Pattern[str], items: Iterable[Item]) -> bool:
    """Return whether the pattern matches the head of any of the items."""
    return any(pattern.search(item.head) for item in items)


def has_assertion(item: Item) -> bool:
    return any(assertions(item))


def assertions(item: Item) -> Iterator[Item]:
    """Yield the statements in an item that can fail a test."""
    if item.role is Role.IMPORT or ALWAYS_TRUE.search(item.head):
        return
    if item.role is Role.STATEMENT and ASSERTS.search(item.head):
        yield item
    for part in item.parts:
        for inner in part.items:
            yield from assertions(inner)
