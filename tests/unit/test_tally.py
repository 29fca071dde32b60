from ncai_server.profiling.tally import Function, Tally


def test_endless_distinct_stacks_are_all_counted_in_bounded_room():
    tally, leaf = Tally(most_entries=1000), Function("leaf", "app")
    for number in range(5000):
        callers = [Function(f"{place}{bit}") for place, bit in enumerate(f"{number:013b}")]
        tally.add(f"thread {number}", [leaf, *callers], None)
    result = tally.to_wire()
    overflow, *kept = result["stacks"]
    assert result["samples"] == 5000
    assert 0 < len(kept) < 1000 / 14
    assert result["truncated"] == overflow["samples"] == 5000 - len(kept)
    assert [result["frames"][n]["function"] for n in overflow["frames"]] == ["leaf"]
    assert "too many distinct stacks" in overflow["reason"]


def test_endless_distinct_names_are_too():
    tally = Tally()
    for number in range(5000):
        tally.add("main", [Function(f"{number:02000}")], None)
    result = tally.to_wire()
    assert result["samples"] == 5000
    assert result["truncated"] == 5000 - (len(result["frames"]) - 1) > 0
