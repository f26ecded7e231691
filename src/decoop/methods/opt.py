"""OPT is no method of its own: it scores another's model on base and new classes together."""

from decoop.training.method import Method, MethodOptions


class OPT(Method):
    learns = False

    class Options(MethodOptions):
        tuned: str = ""  # the model's trainer; a loaded model of ours says that itself
