"""Generated programs, run by the evaluator and by compiled code, which must agree.

draft, terms, definitions, generator    write a `case.Case`
compare                                 runs it every way, and names the first disagreement
fences, scratch                         make a stray access to memory show
reach                                   says which schedules a case met
shrink                                  cuts a failing case down
__main__                                does this for many programs: `python -m tests.differential --help`
"""
