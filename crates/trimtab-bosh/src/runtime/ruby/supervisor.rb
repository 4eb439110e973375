# frozen_string_literal: true

require 'tempfile'
require_relative 'bpm'
require_relative 'children'
require_relative 'monit'
require_relative 'peers'
require_relative 'vcap'

module Trimtab
  # Takes one job through BOSH's life cycle. When a process ends, so does the container, and
  # Kubernetes starts it again.
  class Supervisor
    # What the startup probe looks for. Each run of the container has a new /tmp.
    STARTED = '/tmp/.trimtab-started'
    # How long a Pod's other containers may get their SIGTERM after this one.
    SIGNAL_SPREAD = 0.5

    class Terminated < StandardError; end

    # What the rendered job in `folder` runs: what its monit file lists, or else all of bpm.yml.
    def self.processes(instance, job, folder)
      checks = Monit.read(folder)
      return File.exist?(File.join(folder, 'bin/run')) ? [] : Bpm.read(instance, job, folder) unless checks

      checks.map do |check|
        check.bpm_process ? Bpm.find(Bpm.read(instance, job, folder), check.bpm_process) : check
      end
    end

    attr_reader :children

    def initialize(instance, job)
      @instance = instance
      @job = job
      @children = Children.new
      @peers = Peers.new(job, instance.jobs)
      @processes = Supervisor.processes(instance, job, File.join(JOBS, job))
      %w[TERM INT].each { |signal| trap(signal) { (@terminated = true) && @children.wake } }
    end

    def run
      start
      @instance.errand? ? run_errand : wait_until(interval: 1) { false }
      stop { drain }
    rescue Terminated
      stop { drain if @prepared }
      raise Failure, 'the errand was stopped before its end' if @instance.errand?
    rescue Failure, SystemCallError
      stop {}
      raise
    end

    # Whether the block held within `seconds`. Until the job stops, it also follows the processes.
    def wait_until(seconds = Float::INFINITY, interval: 0.05)
      deadline = now + seconds
      loop do
        follow unless @stopping
        return true if yield
        return false if now >= deadline

        @children.wait(interval)
      end
    end

    def run_program(what, *arguments, **options)
      Trimtab.log("running #{what}")
      pid = @children.spawn(what, *arguments, **options)
      wait_until(interval: 1) { @children.status(pid) }
      status = @children.status(pid)
      raise Failure, "#{what} #{Children.describe(status)}; see the container's log" unless status.success?
    end

    private

    def now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end

    def follow
      raise Terminated if @terminated

      failure = @processes.map(&:failure).compact.first
      raise Failure, "#{failure}; see the container's log" if failure
    end

    def script(name, job = @job)
      path = File.join(JOBS, job, 'bin', name)
      path if File.exist?(path)
    end

    def run_script(name, environment = {}, arguments = [], **options)
      return unless script(name)

      environment = Children::SCRIPT_ENVIRONMENT.merge(environment)
      run_program("bin/#{name}", [script(name), *arguments], environment, **options)
    end

    def start
      %w[data sys/log sys/run].each { |folder| Vcap.make_folder("/var/vcap/#{folder}/#{@job}") }
      run_script('pre-start')
      await_others('prepared')
      @prepared = true
      @processes.each { |process| process.start(self) }
      Trimtab.log("job #{@job} has no process to start") if @processes.empty?
      wait_until(@instance.watch_seconds) { @processes.empty? }
      await_others('running')
      run_script('post-start')
      FileUtils.touch(STARTED)
      @peers.reach('started')
    end

    def await_others(point)
      @peers.reach(point)
      wait_until do
        late = @peers.others.reject { |job| @peers.reached?(job, point) }
        # An errand's containers do not restart.
        lost = late.find { |job| @instance.errand? && @peers.ended?(job) && !@peers.reached?(job, point) }
        raise Failure, "job #{lost} did not start" if lost

        late.empty?
      end
    end

    # As with `bosh run-errand GROUP`, one job is the errand, and the others run until it ends.
    def run_errand
      errand = @instance.jobs.find { |job| script('run', job) }
      raise Failure, 'no job of this errand has bin/run; add one, or make the group a service' unless errand

      await_others('started')
      return run_script('run') if errand == @job

      Trimtab.log("bin/run of job #{@job} is not run: the errand is job #{errand}") if script('run')
      wait_until(interval: 0.2) { @peers.ended?(errand) }
    end

    # Whether the instance comes back is unknown. This state tells a script to keep its data.
    def drain
      @peers.reach('draining')
      state = JSON.generate('persistent_disk' => @instance.persistent_disk)
      environment = { 'BOSH_JOB_STATE' => state, 'BOSH_JOB_NEXT_STATE' => state }
      keep = %w[VM INSTANCE DEPLOYMENT].map { |what| ["BOSH_#{what}_NEXT_STATE", 'keep'] }.to_h
      logging_failure { run_script('pre-stop', keep) }
      logging_failure do
        reason = 'job_shutdown'
        reason = 'job_check_status' while script('drain') && drain_again?(reason, environment)
      end
      @peers.reach('drained')
      wait_until(SIGNAL_SPREAD) { @peers.others.empty? }
      wait_until { !@peers.draining? }
    end

    # The script prints the seconds to wait, with a minus if it is to be asked again.
    def drain_again?(reason, environment)
      printed = Tempfile.create('drain') do |file|
        run_script('drain', environment, [reason, 'hash_unchanged'], out: file)
        File.binread(file.path).strip
      end
      raise Failure, 'bin/drain printed no number of seconds' unless printed.match?(/\A[+-]?\d+\z/)

      wait_until(printed.to_i.abs) { false }
      printed.to_i.negative?
    end

    def stop
      @stopping = true
      yield
      @processes.reverse_each { |process| logging_failure { process.stop(self) } }
      # A script that was interrupted gets the time of a process to end.
      @children.running.each { |pid| @children.signal('TERM', pid) }
      wait_until(Bpm::GRACE[:shutdown]) { @children.running.empty? }
      logging_failure { run_script('post-stop') } if @prepared
    end

    # Nothing can call off the end of a container.
    def logging_failure
      yield
    rescue Failure, SystemCallError => e
      Trimtab.log("job #{@job}: #{e.message}")
    end
  end
end
