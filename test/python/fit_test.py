from launch import JobTest


class FitTest(JobTest):
    def test_the_cases_on_three_ranks(self) -> None:
        self.assertEqual(self.job(3, "fit_job").count("has passed"), 3)

    def test_an_exception_in_getitem_ends_the_job_with_its_traceback(self) -> None:
        output = self.job(2, "fit_job", "fail", code=2)
        for text in ("data[12]", "label // (index != 12)", "ZeroDivisionError"):
            self.assertIn(text, output)

    def test_communicators_of_mpi4py(self) -> None:
        self.job(3, "fit_job", "groups")

    def test_the_package_has_train_app(self) -> None:
        output = self.job(2, "lockstep", "--model", "mlp", "--data", "synthetic", "--steps", "2")
        self.assertIn("2 ranks", output)
