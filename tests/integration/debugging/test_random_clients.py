from support.random_clients import run_random_clients


def test_whatever_several_clients_do_the_program_ends_with_the_right_result(server):
    assert run_random_clients(server, first_seed=1, examples=10, steps=50) >= 10
