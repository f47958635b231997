"""Every kind of run, by the name that is stored with it."""

from textual_bayes.jobs.calibrate import RECALIBRATION
from textual_bayes.jobs.evaluate.phases import EVALUATION
from textual_bayes.jobs.labelling.phases import LABELLING
from textual_bayes.jobs.refit.phases import JOB

RUN_KINDS = {kind.name: kind for kind in (JOB, RECALIBRATION, EVALUATION, LABELLING)}
