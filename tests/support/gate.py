from scoring.verdict import judge


def verdict_of(folder, settings):
    return judge(folder, settings).verdict
