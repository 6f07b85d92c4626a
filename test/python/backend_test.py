import socket

from launch import JobTest


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


class BackendTest(JobTest):
    def test_collectives_and_ddp_need_no_variables(self) -> None:
        self.assertEqual(self.job(3, "backend_job", "all").count("has passed"), 3)

    def test_an_exception_on_one_rank_ends_the_job(self) -> None:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        output = self.job(2, "backend_job", "fail", code=1, **address)
        self.assertIn("ValueError: only on this rank", output)

    def test_torchrun_is_told_to_use_mpirun(self) -> None:
        options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        output = self.job(0, "torch.distributed.run", *options, "-m", "backend_job", "all", code=1)
        self.assertIn("Launch the script with mpirun -np 2", output)
