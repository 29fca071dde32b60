"""A probe on every function of SQLite changes nothing that it prints."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from support.probe_host import COUNT

pytestmark = pytest.mark.heavy

SCRIPT = """
create table t(id integer primary key, name text collate nocase, score real, data text);
create index by_name on t(name);
create table log(what);
create trigger noted after update on t begin insert into log values (old.id || new.name); end;
with recursive n(i) as (select 1 union all select i + 1 from n where i < 300)
  insert into t select i, printf('Name%03d', i * 37 % 101), i / 7.0, json_object('k', i % 9) from n;
update t set name = upper(name) where id % 11 = 0;
select name, count(*), round(avg(score), 3) from t group by name having count(*) > 2 order by 1;
select id, rank() over w, sum(score) over w from t window w as (order by data ->> 'k') limit 20;
select a.id, b.id from t a left join t b on a.name = b.name and a.id < b.id where a.id < 9;
select group_concat(what), date('2000-02-28', '+2 days'), hex(zeroblob(2)) from log;
create virtual table words using fts5(body);
insert into words select name || ' and ' || data from t;
select rowid, highlight(words, 0, '[', ']') from words where words match 'name01*' order by rank;
begin; delete from t where name like '%5'; alter table t add column extra; rollback;
vacuum; analyze; pragma integrity_check;
"""


def test_sqlite_prints_the_same_with_a_probe_on_every_function(launch):
    argv = [shutil.which("sqlite3"), "-init", "/dev/null", ":memory:", SCRIPT]
    expected = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    target = launch(*argv)
    [library] = [m for m in target.call("module.list")["modules"] if "libsqlite3" in m["name"]]
    base = min(segment["address"] for segment in library["segments"])
    # Its static functions have no symbols, but they have unwinding rules.
    rules = subprocess.check_output(["readelf", "--debug-dump=frames", library["path"]], text=True)
    sites = {base + int(each, 16) for each in re.findall(r" FDE .* pc=(\w+)\.\.", rules)}
    calls = [("breakpoint.set", {"session": target.session, "address": s, **COUNT}) for s in sites]
    made = [each for at in range(0, len(calls), 64) for each in target.wire.batch(calls[at:][:64])]
    reasons = Counter(re.sub(r"0x\w+", "…", each.get("message", "probe")) for each in made)
    print(f"{reasons['probe']} of {len(sites)} functions took a probe:", reasons.most_common())

    target.break_at("exit")
    assert target.run()["kind"] == "breakpoint"
    hits = target.hits()
    assert target.finish() == expected
    assert expected.endswith("ok\n")
    assert reasons["probe"] > 0.9 * len(sites) > 900
    assert sum(map(bool, hits)) > 500
