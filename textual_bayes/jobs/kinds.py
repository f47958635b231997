"""Every kind of run, by the name that is stored with it."""

from textual_bayes.jobs.calibrate import RECALIBRATION
from textual_bayes.jobs.evaluate.phases import EVALUATION
from textual_bayes.jobs.fit.phases import FIT
from textual_bayes.jobs.labelling.phases import LABELLING

RUN_KINDS = {kind.name: kind for kind in (FIT, RECALIBRATION, EVALUATION, LABELLING)}
