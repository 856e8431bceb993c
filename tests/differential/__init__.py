"""Generated programs, run by the evaluator and by compiled code, which must agree.

draft, terms, definitions, generator    write a `case.Case`
compare                                 runs it every way, and names the first disagreement
fences, scratch                         make a stray access to memory show
checks                                  lists what else a case can be held to
reach, tally                            say which schedules a case met, and add up runs
shrink                                  cuts a failing case down
__main__                                does this for many programs: `python -m tests.differential --help`
"""
