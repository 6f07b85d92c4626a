"""What bench/scaling is made of. It needs Python 3.9 and nothing else, as on a login node.

  options, job ─► campaign ─► runner ─► launchers, process, seats      measure
                     │
                  results ─► points                                    what it means
                     │   └─► forecast ◄─ traces, network               what it may mean
                     ▼
                  outputs ─► tables, report, charts, svg               show it

Times are in milliseconds, sizes in bytes and rates in bits a second, unless a name says otherwise.
"""
