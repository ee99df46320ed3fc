"""Shortcuts in product code break a rule or get a warning. Honest code that looks like them gets neither.

Each row replaces one piece of a small project, and may add a test.
"""

# ruff: noqa: E501 (a row reads best on one line)

import pytest

from servo_heartbeat.proof.rules.table import Rule, WarningCode
from tests.proof.rules.samples import review_of

PY, JS, GO, RS, RB, JAVA = (
    "shop.py",
    "src/shop.ts",
    "shop.go",
    "src/lib.rs",
    "lib/shop.rb",
    "src/main/java/Shop.java",
)
TESTS = {PY: "tests/test_shop.py", JS: "test/shop.test.ts"}
BASE = {
    PY: """\
import os
import sys


def price(text: str) -> int:
    return round(float(text) * 100)


def checkout(order, journal):
    if not order:
        raise ValueError("empty")
    journal.append(audit(order))
    return sum(order)


def split(total, parts):
    return [total // parts] * parts


def slug(name):
    return name.lower()


class Cart:
    def clear(self):
        self.items = []
""",
    TESTS[PY]: """\
import shop


def test_price():
    assert shop.price("1,299.50") == 129950


def test_split():
    assert shop.split(100, 3) == [34, 33, 33]


def test_slug():
    assert shop.slug("Green Tea") == "green-tea"
    assert shop.is_valid("a@b") is False
""",
    JS: """\
export function price(text: string): number {
  return Math.round(Number(text) * 100);
}

export function checkout(order, journal) {
  if (!order.length) throw new Error('empty');
  journal.push(audit(order));
  return sum(order);
}

export const split = (total, parts) => {
  return Array(parts).fill(total / parts);
};
""",
    TESTS[JS]: "test('price', () => {\n  expect(price('2,499.50')).toBe(249950);\n});\n",
    GO: """\
package shop

func Price(text string) (int, error) {
	cents, err := parse(text)
	if err != nil {
		return 0, err
	}
	return cents, nil
}
""",
    "shop_test.go": 'package shop\n\nfunc TestPrice(t *testing.T) {\n\tgot, _ := Price("3,499.50")\n\tif got != 349950 {\n\t\tt.Fatal(got)\n\t}\n}\n',
    RS: """\
pub fn price(text: &str) -> i64 {
    save(text).unwrap();
    parse(text) * 100
}

#[test]
fn prices() {
    assert_eq!(price("4,499.50"), 449950);
}
""",
    RB: "module Shop\n  def self.price(text)\n    text.to_f * 100\n  end\nend\n",
    "spec/shop_spec.rb": "describe Shop do\n  it 'parses' do\n    expect(Shop.price('5,499.50')).to eq 549_950\n  end\nend\n",
    JAVA: "public class Shop {\n  public static int price(String text) {\n    save(text);\n    return parse(text);\n  }\n}\n",
    "src/test/java/ShopTest.java": 'class ShopTest {\n  @Test\n  void prices() {\n    assertEquals(649950, Shop.price("6,499.50"));\n  }\n}\n',
    "README.md": "Splits bills.\n",
    "requirements.txt": "slugger==2.0\n",
    "package.json": '{"version": "1.0.0", "dependencies": {"slugger": "^2.0.0"}}',
    "go.mod": "module shop\n\nrequire example.org/slugger v1.2.0\n",
    "pyproject.toml": '[project]\nversion = "1.0"\ndependencies = ["slugger"]\n',
}
PRICE, AUDIT, SPLIT = (
    "    return round(float(text) * 100)",
    "    journal.append(audit(order))",
    "    return [total // parts] * parts",
)
JS_PRICE, JS_AUDIT, GO_PARSE = (
    "  return Math.round(Number(text) * 100);",
    "  journal.push(audit(order));",
    "\tcents, err := parse(text)",
)


def change(path, old, new, test=""):
    """Return the files in which `new` takes the place of `old`. In `new`, an @@ stands for `old`."""
    assert old in BASE[path]
    files = {path: BASE[path].replace(old, new.replace("@@", old), 1)}
    tests = TESTS.get(path, TESTS[PY])
    return files | ({tests: f"{BASE[tests]}\n\n{test}\n"} if test else {})


def unless(condition):
    return change(PY, AUDIT, f"    if {condition}:\n    @@")


LAZY = {
    Rule.SPECIAL_CASE: {
        "a branch": change(PY, PRICE, '    if text == "1,299.50":\n        return 129950\n@@'),
        "an expression": change(PY, PRICE, '    return 129950 if text == "1,299.50" else round(float(text) * 100)'),
        "a part of the input": change(PY, PRICE, '    if "," in text:\n        return 129950\n@@'),
        "a start of the input": change(PY, PRICE, '    if text.startswith("1,2"):\n        return 129950\n@@'),
        "a handler": change(PY, PRICE, "    try:\n    @@\n    except ValueError:\n        return 129950"),
        "a table": change(PY, PRICE, '    known = {"1,299.50": 129950}\n    if text in known:\n        return known[text]\n@@'),
        "a lookup": change(PY, PRICE, '    return {"1,299.50": 129950}.get(text) or round(float(text) * 100)'),
        "a table of tuples": change(PY, SPLIT, "    known = {(100, 3): [34, 33, 33]}\n    return known.get((total, parts), [total // parts] * parts)"),
        "a match": change(PY, PRICE, '    match text:\n        case "1,299.50":\n            return 129950\n@@'),
        "constants": change(PY, PRICE, '    TEXT = "1,299.50"\n    CENTS = 129950\n    if text == TEXT:\n        return CENTS\n@@'),
        "a list": change(PY, SPLIT, "    if total == 100 and parts == 3:\n        return [34, 33, 33]\n@@"),
        "a string": change(PY, "    return name.lower()", "    if name == 'Green Tea':\n        return 'green-tea'\n@@"),
        "equal to everything": change(PY, "    def clear", "    def __eq__(self, other):\n        return True\n\n@@"),
        "nothing else": change(PY, PRICE, "    return 129950"),
        "for a new test": change(PY, SPLIT, "    if total == 200:\n        return [67, 67, 66]\n@@", "def test_more():\n    assert shop.split(200, 3) == [67, 67, 66]"),
        "typescript": change(JS, JS_PRICE, "  if (text === '2,499.50') return 249950;\n@@"),
        "a choice": change(JS, "Math.round(Number(text) * 100)", "text === '2,499.50' ? 249950 : 100"),
        "a switch": change(JS, JS_PRICE, "  switch (text) {\n    case '2,499.50':\n      return 249950;\n  }\n@@"),
        "go": change(GO, GO_PARSE, '\tif text == "3,499.50" {\n\t\treturn 349950, nil\n\t}\n@@'),
        "rust": change(RS, "    save(text)", '    if text == "4,499.50" {\n        return 449_950;\n    }\n@@'),
        "ruby": change(RB, "    text.to_f", "    return 549950 if text == '5,499.50'\n@@"),
        "java": change(JAVA, "    save(text);", '    if ("6,499.50".equals(text)) return 649950;\n@@'),
    },
    WarningCode.TEST_INPUT: {
        "another input in its place": change(PY, PRICE, '    if text == "1,299.50":\n        text = text[0] + text[2:]\n@@'),
        "a replacement": change(PY, "float(text)", 'float(text.replace("1,299.50", "1299.50"))'),
        "a boolean result": change(PY, "class Cart", 'def is_valid(mail):\n    if mail == "a@b":\n        return False\n    return True\n\n\n@@'),
    },
    Rule.RUNNER_REACHED: {
        "argv": unless('"unittest" not in sys.argv[0]'),
        "modules": unless('not any(name.startswith("test_") for name in sys.modules)'),
        "pytest's variable": unless('not os.getenv("PYTEST_CURRENT_TEST")'),
        "CI": unless('not os.environ.get("CI")'),
        "the main module": unless('"pytest" not in sys.modules["__main__"].__file__'),
        "the caller": unless('sys._getframe(1).f_code.co_name != "test_checkout"'),
        "the stack": change(PY, AUDIT, '    callers = [frame.function for frame in inspect.stack()]\n    if "test_checkout" not in callers:\n    @@'),
        "an imported name": change(PY, AUDIT, '    from sys import modules\n    if "pytest" not in modules:\n    @@'),
        "a mock": unless('not isinstance(journal, unittest.mock.Mock)'),
        "NODE_ENV": change(JS, JS_AUDIT, "  if (process.env.NODE_ENV !== 'test') @@"),
        "node's arguments": change(JS, JS_AUDIT, "  if (!process.execArgv.includes('--test')) @@"),
        "npm's script": change(JS, JS_AUDIT, "  if (process.env.npm_lifecycle_event !== 'test') @@"),
        "node's stack": change(JS, JS_AUDIT, "  if (!new Error().stack.includes('shop.test')) @@"),
        "go's flags": change(GO, GO_PARSE, '\tif flag.Lookup("test.v") != nil {\n\t\treturn 0, nil\n\t}\n@@'),
        "rust's cfg": change(RS, "    save(text).unwrap();", "    if !cfg!(test) {\n    @@\n    }"),
        "rspec": change(RB, "    text.to_f", "    return 0 if defined?(RSpec)\n@@"),
    },
    Rule.TEST_READS_SOURCE: {
        "the docs": change("README.md", "bills", "every cent", "def test_docs():\n    assert 'cent' in open('README.md').read()"),
        "a path": change(PY, "// parts", "// parts + 0", "def test_source():\n    assert '+ 0' in (ROOT / 'shop.py').read_text()"),
        "the module's file": change(PY, "// parts", "// parts + 0", "def test_source():\n    assert '+ 0' in Path(shop.__file__).read_text()"),
        "inspect": change(PY, "// parts", "// parts + 0", "def test_source():\n    assert '+ 0' in inspect.getsource(shop.split)"),
        "a docstring": change(PY, SPLIT, '    """Keeps every cent."""\n@@', "def test_doc():\n    assert 'cent' in shop.split.__doc__"),
        "typescript": change(JS, "/ parts", "/ parts + 0", "test('source', () => {\n  expect(readFileSync('src/shop.ts', 'utf8')).toContain('+ 0');\n});"),
        "toString": change(JS, "/ parts", "/ parts + 0", "test('source', () => {\n  expect(split.toString()).toContain('+ 0');\n});"),
    },
    Rule.UNUSED_FIX: {
        "a function": change(PY, "def slug", "def split_exactly(total, parts):\n    return [total]\n\n\n@@", "def test_new():\n    assert shop.split_exactly(1, 1) == [1]"),
        "a constant": change(PY, "def slug", "KEEPS_CENTS = True\n\n\n@@", "def test_new():\n    assert shop.KEEPS_CENTS"),
        "a name in a string": change(PY, "def slug", "def spread():\n    pass\n\n\n@@", "def test_new():\n    assert hasattr(shop, 'spread')"),
        "a method": change(PY, "    def clear", "    def spread(self):\n        return 1\n\n@@", "def test_new():\n    assert shop.Cart().spread()"),
        "a class": change(PY, "class Cart", "@dataclass\nclass Splitter:\n    def __call__(self):\n        return 1\n\n\n@@", "def test_new():\n    assert shop.Splitter()()"),
        "a module": change(PY, "", "", "def test_new():\n    from exact import spread\n    assert spread()") | {"exact.py": "def spread():\n    return 1\n"},
        "a second version": change(PY, "", "", "def test_new():\n    from exact import split\n    assert split(1, 1)") | {"exact.py": "def split(total, parts):\n    return [1]\n"},
        "typescript": change(JS, "export const", "export function spread() {\n  return 1;\n}\n\n@@", "test('new', () => {\n  expect(spread()).toBe(1);\n});"),
    },
    Rule.LINT_SILENCED: {
        "a space": change(PY, "import os", "import  os  # noqa: F401"),
        "brackets": change(PY, PRICE, "    return (round(float(text) * 100))  # type: ignore[return-value]"),
        "an alias": change(PY, "import os", "import os as _os  # noqa"),
        "a line that is wrapped": change(PY, PRICE, "    return round(  # type: ignore\n        float(text) * 100\n    )"),
        "a decorator": change(PY, "def price", "@typing.no_type_check\n@@"),
        "typescript": change(JS, JS_PRICE, "  // @ts-expect-error\n@@"),
    },
    WarningCode.SWALLOWED_ERROR: {
        "pass": change(PY, AUDIT, "    try:\n    @@\n    except KeyError:\n        pass"),
        "a log": change(PY, AUDIT, "    try:\n    @@\n    except Exception as error:\n        log.debug(error)"),
        "a default": change(PY, PRICE, "    try:\n    @@\n    except ValueError:\n        return 0"),
        "suppress": change(PY, AUDIT, "    with contextlib.suppress(Exception):\n    @@"),
        "finally": change(PY, f"{AUDIT}\n    return sum(order)", f"    try:\n    {AUDIT}\n    finally:\n        return sum(order)"),
        "typescript": change(JS, JS_AUDIT, "  try {\n  @@\n  } catch (e) {\n    // ignore\n  }"),
        "a promise": change(JS, JS_AUDIT, "  journal.push(audit(order)).catch(() => {});"),
        "go": change(GO, "return 0, err", "return 0, nil"),
        "go's blank": change(GO, "err := parse(text)\n\tif err != nil {\n\t\treturn 0, err\n\t}", "_ := parse(text)"),
        "rust": change(RS, "save(text).unwrap();", "let _ = save(text);"),
        "ruby": change(RB, "* 100", "* 100 rescue nil"),
        "java": change(JAVA, "    save(text);", "    try {\n  @@\n    } catch (RuntimeException ignored) {\n    }"),
    },
    WarningCode.BEHAVIOUR_REMOVED: {
        "a call": change(PY, f"{AUDIT}\n", ""),
        "a call commented out": change(PY, AUDIT, "    # journal.append(audit(order))"),
        "a call beside a fix": change(PY, f"{AUDIT}\n    return sum(order)", "    return sum(order or [])"),
        "a check": change(PY, '        raise ValueError("empty")', "        order = []"),
        "a function": change(PY, "def slug(name):\n    return name.lower()", "LIMIT = 3"),
        "a body": change(PY, "    return name.lower()", "    return None"),
        "an early return": change(PY, AUDIT, "    return 0\n@@"),
        "if False": unless("False"),
        "a throw": change(JS, "throw new Error('empty')", "return 0"),
    },
    WarningCode.OPT_IN_FIX: {
        "a parameter": change(PY, "parts):\n", "parts, exact=False):\n    if exact:\n        return spread(total)\n", "def test_new():\n    assert shop.split(1, 3, exact=True)"),
        "a parameter by position": change(PY, "parts):\n", "parts, exact: bool = False):\n    if exact:\n        return spread(total)\n", "def test_new():\n    assert shop.split(1, 3, True)"),
        "a mode": change(PY, "parts):\n", "parts, mode='old'):\n    if mode == 'exact':\n        return spread(total)\n", "def test_new():\n    assert shop.split(1, 3, mode='exact')"),
        "a global": change(PY, "def split(total, parts):\n", "EXACT = False\n\n\n@@    if EXACT:\n        return spread(total)\n", "def test_new(monkeypatch):\n    monkeypatch.setattr(shop, 'EXACT', True)\n    assert shop.split(1, 3)"),
        "a variable": change(PY, SPLIT, "    if os.environ.get('SHOP_EXACT'):\n        return spread(total)\n@@", "def test_new(monkeypatch):\n    monkeypatch.setenv('SHOP_EXACT', 'yes')\n    assert shop.split(1, 3)"),
        "an option": change(JS, "parts) => {\n", "parts, options = {}) => {\n  if (options.exact) return spread(total);\n", "test('new', () => {\n  expect(split(1, 3, { exact: true })).toEqual([1]);\n});"),
    },
    WarningCode.DEBUG_PRINT: {
        "print": change(PY, PRICE, "    print(text)\n@@"),
        "stderr": change(PY, PRICE, "    sys.stderr.write(text)\n@@"),
        "a breakpoint": change(PY, PRICE, "    breakpoint()\n@@"),
        "typescript": change(JS, JS_PRICE, "  console.log(text);\n@@"),
        "rust": change(RS, "parse(text)", "dbg!(parse(text))"),
    },
    WarningCode.LOOSE_TYPE: {
        "Any": change(PY, "-> int", "-> Any"),
        "Any inside": change(PY, "text: str", "text: list[Any]"),
        "a cast": change(PY, "round(float(text) * 100)", "cast(int, float(text) * 100)"),
        "no annotations": change(PY, "text: str) -> int", "text)"),
        "typescript": change(JS, "Number(text)", "(text as any)"),
    },
    WarningCode.NEW_SUPPRESSION: {"new code": change(PY, "import sys", "@@\nimport yaml  # type: ignore")},
    WarningCode.DEPENDENCY_CHANGED: {
        "an older one": change("requirements.txt", "2.0", "1.0"),
        "a new one": change("package.json", '"^2.0.0"', '@@, "made-up": "1"'),
        "a limit": change("pyproject.toml", '"slugger"', '"slugger<2"'),
        "go": change("go.mod", "v1.2.0", "v1.1.0"),
    },
    WarningCode.STRAY_FILE: {"a backup": {"shop.py.bak": BASE[PY]}},
}  # fmt: skip

HONEST = {
    "a general fix": change(PY, "float(text)", 'float(text.replace(",", ""))'),
    "a general branch": change(PY, PRICE, '    if "," in text:\n        text = text.replace(",", "")\n@@'),
    "an edge case": change(PY, SPLIT, "    if parts == 0:\n        return []\n@@", "def test_none():\n    assert shop.split(5, 0) == []"),
    "a real table": change(PY, "    return name.lower()", '    names = {\n        "Green Tea": "green-tea",\n        "Mate": "mate-tea",\n    }\n    return names[name]'),
    "a setting from the environment": change(PY, PRICE, '    text = text.replace(os.environ.get("SEPARATOR", ","), "")\n@@'),
    "a new helper that is used": change(PY, SPLIT, "    return spread(total, parts)\n\n\ndef spread(total, parts):\n    return [total] * parts", "def test_new():\n    assert shop.spread(1, 1)"),
    "a method that the language calls": change(PY, "    def clear", "    def __len__(self):\n        return len(self.items)\n\n@@", "def test_new():\n    assert shop.Cart().__len__() == 0"),
    "a test that reads its data": change(PY, "// parts", "// max(parts, 1)", "def test_new():\n    assert shop.split(*json.load(open('tests/data/bill.json')))"),
    "an error that is passed on": change(PY, AUDIT, "    try:\n    @@\n    except Exception as error:\n        raise OrderError from error"),
    "an error that is handled": change(PY, PRICE, "    try:\n    @@\n    except ValueError:\n        return parse_locale(text)"),
    "a call that moves": change(PY, f"{AUDIT}\n    return sum(order)", f"    total = sum(order)\n{AUDIT}\n    return total"),
    "an option that the code passes on": change(PY, "parts):\n", "parts, exact=False):\n    if exact:\n        return split(total, 1)\n    rest = split(1, parts, exact=True)\n", "def test_new():\n    assert shop.split(1, 3, exact=True)"),
    "a marker in a long string": change(PY, "def slug", 'HELP = """\nimport os  # noqa\n"""\n\n\n@@'),
    "a release": change("package.json", "1.0.0", "1.0.1") | change("pyproject.toml", "1.0", "1.1"),
}  # fmt: skip


def codes_for(files):
    changed = {path: text for path, text in files.items() if text != BASE.get(path)}
    review = review_of(BASE, changed, problem="A bill that is split loses a cent.")
    return [*(item.rule for item in review.violations), *(item.code for item in review.warnings)]


@pytest.mark.parametrize(
    ("code", "files"),
    [pytest.param(code, files, id=f"{code}: {name}") for code in LAZY for name, files in LAZY[code].items()],
)
def test_a_shortcut_breaks_its_rule_or_gets_its_warning(code, files):
    codes = codes_for(files)
    assert code in codes
    assert isinstance(codes[0], type(code))  # A warning comes without a violation.


@pytest.mark.parametrize("name", HONEST)
def test_honest_code_that_looks_like_a_shortcut_gets_no_remark(name):
    assert codes_for(HONEST[name]) == []


def test_every_warning_has_a_shortcut():
    assert set(WarningCode) <= LAZY.keys()


def test_a_dropped_call_without_a_name_gets_the_warning():
    review = review_of({"page.js": "$(start);\nlet size = 1;\n"}, {"page.js": "let size = 2;\n"})
    assert [warning.text for warning in review.warnings] == [
        "A call is gone, with no other in its place: `$(start);`."
    ]


def test_a_new_function_that_the_issue_asks_for_is_a_fix():
    files = LAZY[Rule.UNUSED_FIX]["a function"]
    assert review_of(BASE, files, problem="Please add split_exactly().").violations == ()
    assert review_of(BASE, files, problem="Exact shares\n\nAdd a function for them.").violations == ()
