from servo_heartbeat.watchers.source_file import SourceFile


def test_a_wrapped_call_in_a_block_is_the_same_statement_in_javascript():
    plain = SourceFile("a.js", "it('x', () => {\n  foo(a, eval(b)).then(c)\n  done()\n})\n")
    wrapped = 'it("x", () => {\n  foo(\n    a, // (\n    eval(b),\n  )\n    .then(c);\n  done();\n});\n'
    assert SourceFile("a.js", wrapped).locate(4) == plain.locate(2)
    assert plain.locate(2).statement == "fooaevalbthenc"


def test_an_escaped_quote_does_not_open_a_string():
    source = SourceFile("a.js", 'f(/\\"/, g("a"),\n  b)\nnext()\n')

    assert (source.locate(2).statement, source.locate(2).after) == ("fgab", "next")
