"""Proves with z3 that a change of policy does not widen access, or finds a call that it admits.

The encoding keeps two kinds of constraint apart. A *fact* holds for every call, and only facts go
into a proof. An *assumption* makes a solution look like a real call, and is used only to find an
example, which the real engine must then confirm. What has no encoding is left unconstrained.

    proof.py       the verdict on a change, and on each edit
    queries.py     the questions that it asks, one for each action
    search.py      the loop: prove, or look for an example, with more rules each round
    overlap.py     the rules that need never be encoded
    outcomes.py    what it means to widen
    decision.py    the outcome of a request under one revision, as formulas
    lapses.py      refusals that end, because the rules no longer read an argument
    reads.py       which arguments the rules read
    evaluator.py   Cedar's operators; its values are in values.py and literals.py
    store.py       what a revision says of entities; directory.py makes many of them cheap
    request.py     the unknown request, and the call that a solution stands for
    entities.py    its principal and resource
    items.py       its paths, URLs and so on; declared.py says which each revision sees
    figures.py     its trackers' figures
    solver.py      the constraints, and the calls to z3; formulas.py builds them
    texts.py       unknown texts; regexes.py finds ones that fit
"""
