"""A module for each workload. The peers' interpreters import it too, so it uses only stdlib.

TITLE, UNIT     what the table calls it
AMOUNT          how many UNITs one round does
GOAL            the least multiple of gdb+gdbserver's rate that ncai aims for, or None
GOAL_LIBDEBUG   the same for libdebug's; it may be left out
START           the function of program.c, by which it is also selected, where the clock starts
with_ncai(target), with_gdb(gdb), with_libdebug(debugger)
                do the work on a program stopped at START, and return an answer
PEERS_RUN       if given, the workload that the peers do instead, which have nothing like this one
is_right(answer)
"""
