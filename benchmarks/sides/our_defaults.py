"""Our side where a run is given its family alone, and so has the defaults of its revision."""

from benchmarks.sides import judges, stopwatch
from benchmarks.sides.motors import Motors
from metarl_tf import TFTrainer, algos, configure, envs, set_seed
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler

FAMILIES = {
    'point': envs.PointEnv,
    'endless_point': lambda: envs.PointEnv(never_done=True),
    'wind': envs.WindEnv,
    'motors': Motors,
    'Hopper-v5': lambda: envs.VaryAttributes(envs.GymEnv('Hopper-v5'), {'action_gain': [-1, 1]}),
}


def train(cls, job, watch):
    configure(threads=job.threads)
    set_seed(job.seed)
    tasks = SetTaskSampler(FAMILIES[job.env])
    algo, trainer = cls(task_sampler=tasks), TFTrainer(show_progress=False)

    def score():
        test = MetaEvaluator(test_task_sampler=tasks, n_test_tasks=job.n_tests, seed=judges.SEED)
        result = test.evaluate(algo)
        return float((result.test_successes if job.env == 'point' else result.test_returns).mean())

    watch.score = score
    trainer.setup(algo)
    trainer.train(10**4, callbacks=[lambda _, row: watch.lap(row['TotalEnvSteps'])])


class OnlySampling(algos.RL2PPO):
    def train_once(self, itr, episodes):
        return {}


if __name__ == '__main__':
    stopwatch.main(
        {
            'default_rl2_ppo': lambda *args: train(algos.RL2PPO, *args),
            'default_rl2_sac': lambda *args: train(algos.RL2SAC, *args),
            'sampling': lambda *args: train(OnlySampling, *args),
        }
    )
