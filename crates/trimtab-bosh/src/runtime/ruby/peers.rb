# frozen_string_literal: true

require 'fileutils'

module Trimtab
  # Tells the jobs of a Pod, each in its own container, how far the others have come.
  class Peers
    FOLDER = '/var/vcap/sys/trimtab'

    def self.reset
      FileUtils.rm_rf(FOLDER)
    end

    attr_reader :others

    def initialize(job, jobs)
      @job = job
      @others = jobs - [job]
      FileUtils.mkdir_p(FOLDER)
      # The kernel drops the lock however the container ends.
      @lock = File.open(path(job, 'lock'), 'w').tap { |file| file.flock(File::LOCK_EX) }
      FileUtils.rm_f([path(job, 'draining'), path(job, 'drained')])
      reach('begun')
    end

    def reach(point)
      FileUtils.touch(path(@job, point))
    end

    def reached?(job, point)
      File.exist?(path(job, point))
    end

    def ended?(job)
      reached?(job, 'begun') &&
        File.open(path(job, 'lock')) { |file| file.flock(File::LOCK_SH | File::LOCK_NB) }
    end

    def draining?
      others.any? { |job| reached?(job, 'draining') && !reached?(job, 'drained') && !ended?(job) }
    end

    private

    def path(job, suffix)
      File.join(FOLDER, "#{job}.#{suffix}")
    end
  end
end
